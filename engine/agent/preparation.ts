import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Healthcheck } from '../../schemas/task-toml.ts';
import { Outage } from '../errors.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';
import { runScript } from '../sandbox/script.ts';
import { archive } from '../tasks/archive.ts';
import type { Task } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';

/** Brings a new sandbox to the state in which the agent finds it. */
export async function prepare(sandbox: Sandbox, task: Task, withSolution: boolean, signal: AbortSignal): Promise<void> {
  const { seeded, healthcheck } = task.environment;
  if (seeded) await upload(sandbox, task, 'environment', sandbox.workdir);
  if (healthcheck) await awaitHealth(sandbox, healthcheck, signal);
  if (withSolution) await upload(sandbox, task, 'solution', '/solution');
}

/** The files belong to the agent's user, who would otherwise be unable to edit them. */
async function upload(sandbox: Sandbox, task: Task, part: string, target: string): Promise<void> {
  const owner = task.agent.user ?? sandbox.defaultUser;
  const folder = join(task.folder, part);
  const paths = (await readdir(folder)).map((name) => shellQuote(`./${name}`));
  const handOver = owner ? `&& chown -hR ${shellQuote(owner)} ${paths.join(' ')}` : '';
  const script = `mkdir -p ${shellQuote(target)} && cd ${shellQuote(target)} && tar -xof - ${handOver}`;
  const stdin = await archive(folder);
  const { exit_code, output } = await runScript(sandbox, script, {
    user: 'root',
    stdin,
    timeout_s: task.environment.build_timeout_s,
  });
  if (exit_code !== 0) throw new Outage('sandbox', `${part}/ cannot be copied to ${target}: ${output.slice(-500)}`);
}

async function awaitHealth(sandbox: Sandbox, check: Healthcheck, signal: AbortSignal): Promise<void> {
  const graceEnds = performance.now() + check.start_period_sec * 1000;
  const script = `cd ${shellQuote(sandbox.workdir)}\n${check.command}`;
  for (let failures = 0; ; ) {
    const inGrace = performance.now() < graceEnds;
    const { exit_code, output } = await runScript(sandbox, script, { timeout_s: check.timeout_sec });
    if (exit_code === 0) return;
    if (!inGrace && ++failures >= check.retries) {
      throw new Outage('sandbox', `The health check exited with status ${exit_code}. ${output.slice(-500)}`.trim());
    }
    await sleep((inGrace ? check.start_interval_sec : check.interval_sec) * 1000, undefined, { signal });
  }
}
