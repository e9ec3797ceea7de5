import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Healthcheck } from '../../schemas/task-toml.ts';
import { Outage } from '../errors.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { runScript, type ScriptOptions, spawnScript } from '../sandbox/script.ts';
import { archive } from '../tasks/archive.ts';
import type { Step, Task } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';

const MAX_IMAGE_TESTS_BYTES = 256 * 1024 * 1024;

/** A task's own set-up failed. Before the agent has acted, that loses the episode; after, the agent may be the cause. */
export class SetUpFailed extends Outage {
  constructor(message: string) {
    super('sandbox', message);
  }
}

/** Brings a sandbox to the state in which the agent or a verifier finds it. */
export class Preparation {
  /** An archive of what the image put in /tests, taken before the agent could change it. */
  imageTests?: Buffer;
  readonly #sandbox: Sandbox;
  readonly #task: Task;
  readonly #signal: AbortSignal;

  constructor(sandbox: Sandbox, task: Task, signal: AbortSignal) {
    this.#sandbox = sandbox;
    this.#task = task;
    this.#signal = signal;
  }

  async environment(user: string | undefined): Promise<void> {
    const { folder, seeded, healthcheck } = this.#task.environment;
    if (seeded) await this.#upload(folder, this.#sandbox.workdir, user);
    if (healthcheck) await this.#awaitHealth(healthcheck, user);
  }

  async step(step: Step, withSolution: boolean): Promise<void> {
    const { workdir, healthcheck, solution, agent } = step;
    const { user } = agent;
    const isFirst = step === this.#task.steps[0];
    if (step.verifier.keeps_image_tests) this.imageTests = await this.#readImageTests();
    if (isFirst) await this.environment(user);
    else await this.#run('Clearing the last step', 'rm -rf /tests /solution /logs/verifier/*', { user: 'root' });
    if (workdir) await this.#upload(workdir.folder, this.#sandbox.workdir, user);
    if (workdir?.has_setup)
      await this.#run('setup.sh', `cd ${shellQuote(this.#sandbox.workdir)} && bash setup.sh`, { user });
    if (healthcheck) await this.#awaitHealth(healthcheck, user);
    if (solution && withSolution) await this.#upload(solution.folder, '/solution', user);
  }

  async #readImageTests(): Promise<Buffer | undefined> {
    const packer = await spawnScript(
      this.#sandbox,
      `cd /tests 2>/dev/null && tar -cf - . 2>/dev/null | head -c ${MAX_IMAGE_TESTS_BYTES}`,
      { user: 'root' },
    );
    const bytes = await buffer(packer.output);
    await packer.exitCode();
    if (bytes.length === MAX_IMAGE_TESTS_BYTES)
      throw new Outage('task', "The image's /tests is over the limit of 256 MiB.");
    return bytes.length > 0 ? bytes : undefined;
  }

  /** The files belong to the user, who would otherwise be unable to edit them. */
  async #upload(part: string, target: string, owner = this.#sandbox.defaultUser): Promise<void> {
    const folder = join(this.#task.folder, part);
    const paths = (await readdir(folder)).map((name) => shellQuote(`./${name}`));
    const handOver = owner ? `&& chown -hR ${shellQuote(owner)} ${paths.join(' ')}` : '';
    const script = `mkdir -p ${shellQuote(target)} && cd ${shellQuote(target)} && tar -xof - ${handOver}`;
    await this.#run(`Copying ${part}/`, script, { user: 'root', is_tidy: true, stdin: await archive(folder) });
  }

  async #run(what: string, script: string, options: Omit<ScriptOptions, 'timeout_s'>): Promise<void> {
    const { exit_code, output } = await runScript(this.#sandbox, script, {
      ...options,
      timeout_s: this.#task.environment.build_timeout_s,
    });
    if (exit_code !== 0) throw failure(what, exit_code, output);
  }

  async #awaitHealth(check: Healthcheck, user: string | undefined): Promise<void> {
    const graceEnds = performance.now() + check.start_period_sec * 1000;
    const script = `cd ${shellQuote(this.#sandbox.workdir)}\n${check.command}`;
    for (let failures = 0; ; ) {
      const inGrace = performance.now() < graceEnds;
      const { exit_code, output } = await runScript(this.#sandbox, script, { user, timeout_s: check.timeout_sec });
      if (exit_code === 0) return;
      if (!inGrace && ++failures >= check.retries) throw failure('The health check', exit_code, output);
      await sleep((inGrace ? check.start_interval_sec : check.interval_sec) * 1000, undefined, {
        signal: this.#signal,
      });
    }
  }
}

const failure = (what: string, exit_code: number, output: string) =>
  new SetUpFailed(`${what} exited with status ${exit_code}. ${output.slice(-500)}`.trim());
