import { Readable } from 'node:stream';
import { isPass } from '../agent/outcome.ts';
import { FatalError, Outage } from '../errors.ts';
import { PASSING_FAULT } from '../sandbox/image-memo.ts';
import { type Sandbox, SandboxDied, withSandbox } from '../sandbox/sandbox.ts';
import { runScript } from '../sandbox/script.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { Store } from '../store/store.ts';
import type { TaskFile } from '../tasks/files.ts';
import { loadTask, saveTask } from '../tasks/library.ts';
import type { Task } from '../tasks/task.ts';
import { template } from '../text.ts';
import { type Commission, type Draft, imageOnly, readEnvironment, START_SERVICES, toTaskFiles } from './draft.ts';
import { excerpt, type Finding, type Flaw, failsUntouched, play, solutionPasses } from './gates.ts';
import { dockerfile, type Image } from './images.ts';

const PROBE_TIMEOUT_S = 300;

/** A draft builds on layers that are there already, and a reference solution has no thinking to do. */
const DRAFT_TIMEOUT_S = 600;

/** Shorter texts turn up by chance. */
const MIN_SECRET_CHARS = 6;
const MIN_LINE_CHARS = 20;
const MAX_LINE_CHARS = 1000;

/** Signs that a host may have no way out at all, which unlike a `PASSING_FAULT` would not pass on a second try. */
const NO_NETWORK = /resolv|Connection failed|timed out|TLS/i;
const BASE_CHECK =
  'id agent && test -d /private && type apt-install setpriv && /usr/bin/python3 -I -m pytest --version';

const linesOf = (text: string, least: number) =>
  text
    .split('\n')
    .map((line) => line.trim().slice(0, MAX_LINE_CHARS))
    .filter((line) => line.length >= least);

/** Fails if a text that the agent is given, or that is meant to show the way, holds an answer outright. */
export function keepsSecrets(draft: Draft): Finding {
  const secrets = linesOf(draft.secrets, MIN_SECRET_CHARS);
  for (const part of ['instruction', 'solution'] as const) {
    const secret = secrets.find((candidate) => draft[part].includes(candidate));
    if (secret) return { flaw: 'leaked_answer', evidence: `<${part}> holds the secret ${JSON.stringify(secret)}.` };
  }
  return { evidence: `Neither the instruction nor the solution holds any of ${secrets.length} secrets.` };
}

/** Runs the gates that need a sandbox, on the drafts of one task. */
export class Inspector {
  readonly #commission: Commission;
  readonly #store: Store;
  readonly #work: WorkContext;

  constructor(commission: Commission, store: Store, work: WorkContext) {
    this.#commission = commission;
    this.#store = store;
    this.#work = work;
  }

  /** Builds the image piece by piece, so that tasks which share a piece wait for one build and one check of it. */
  async prepareBase(checks: Map<string, Promise<void>>): Promise<void> {
    const { image } = this.#commission;
    for (const pieces of image.map((_, last) => image.slice(0, last + 1))) {
      const key = dockerfile(pieces);
      const shared = checks.get(key);
      const check = () => checks.set(key, this.#checkBase(pieces)).get(key);
      // Another task's check may have failed for a reason of its own, such as being cancelled. One more is shared too.
      await (shared?.catch(() => (checks.get(key) === shared ? check() : checks.get(key))) ?? check());
    }
  }

  async builds(draft: Draft, isRetry = false): Promise<Finding> {
    try {
      return await this.#probe(await this.#task(draft), 'echo The image builds and starts.', 'broken_build');
    } catch (error) {
      if (!(error instanceof Outage && error.source === 'image')) throw error;
      const mayPass = PASSING_FAULT.test(error.message);
      if (mayPass && !isRetry) return this.builds(draft, true);
      // The draft is to blame only if the host can build something else. If it cannot, this throws.
      const command = mayPass || NO_NETWORK.test(error.message) ? 'apt-install' : 'true';
      await this.#checkBase([...this.#commission.image, `RUN ${command} # ${crypto.randomUUID()}`]);
      return { flaw: 'broken_build', evidence: excerpt(error.message) };
    }
  }

  async holdsInitialState(draft: Draft): Promise<Finding> {
    const { outcome, log } = await play(
      'nop',
      await this.#task({ ...draft, verifier: draft.initial_test }),
      this.#work,
    );
    return { flaw: isPass(outcome) ? undefined : 'wrong_initial_state', evidence: log };
  }

  async yieldsFixture(draft: Draft): Promise<Finding> {
    const { recover } = readEnvironment(draft, this.#commission);
    return this.#probe(await this.#task(draft), `set -e\ncd "$(mktemp -d)"\n${recover}`, 'unrecoverable_fixture');
  }

  async isSealed(draft: Draft): Promise<Finding> {
    return this.#probe(await this.#task(draft), this.#commission.scaffold['find-openings.sh'], 'unsealed');
  }

  async hidesAnswers(draft: Draft): Promise<Finding> {
    const needles = [
      ...linesOf(draft.secrets, MIN_SECRET_CHARS).map((secret) => ({ what: `"${secret}"`, lines: [secret] })),
      ...(['truth', 'setup', 'solution'] as const).map((part) => ({
        what: `the whole of <${part}>`,
        lines: linesOf(draft[part], MIN_LINE_CHARS),
      })),
    ].filter(({ lines }) => lines.length > 0);
    const script = template(this.#commission.scaffold['find-leaks.sh'])({ needles });
    return this.#probe(await this.#task(draft), script, 'leaked_answer');
  }

  async failsUntouched(draft: Draft): Promise<Finding> {
    const finding = await failsUntouched(await this.#task(draft), this.#work);
    // Status 1 means that tests ran and failed. A file that does not load, or holds no test, gives another.
    const ran = finding.flaw || finding.evidence.endsWith('pytest exited with status 1');
    return ran ? finding : { ...finding, flaw: 'broken_verifier' };
  }

  async solutionPasses(draft: Draft, runs: number): Promise<Finding> {
    return solutionPasses(await this.#task(draft), runs, this.#work);
  }

  async #task(draft: Draft): Promise<Task> {
    const task = await this.#load(toTaskFiles(draft, this.#commission));
    const [step] = task.steps;
    const timeout_s = Math.min(this.#commission.agent_timeout_s, DRAFT_TIMEOUT_S);
    return {
      ...task,
      environment: { ...task.environment, build_timeout_s: DRAFT_TIMEOUT_S },
      steps: [{ ...step, agent: { ...step.agent, timeout_s } }],
    };
  }

  async #load(files: TaskFile[]): Promise<Task> {
    return loadTask(this.#store, { name: 'draft', digest: await saveTask(this.#store, files) });
  }

  async #checkBase(image: Image): Promise<void> {
    const { flaw, evidence } = await this.#probe(
      await this.#load(imageOnly(image)),
      BASE_CHECK,
      'broken_build',
      'root',
    );
    if (flaw) throw new FatalError(`The image lacks what tasks need; start it with FROM tmax/minimal.\n${evidence}`);
  }

  /** Runs a script in a new sandbox, as the agent would find it. */
  async #probe(task: Task, script: string, flaw: Flaw, user = 'agent'): Promise<Finding> {
    const { openSandbox, signal } = this.#work;
    const run = async (sandbox: Sandbox, text: string, flaw: Flaw): Promise<Finding> => {
      // On standard input, a script has no length limit, and its secrets are in no process's arguments.
      const options = { user, stdin: Readable.from([text]), timeout_s: PROBE_TIMEOUT_S };
      try {
        const { exit_code, timed_out, output } = await runScript(sandbox, 'eval "$(cat)"', options);
        const evidence = excerpt(timed_out ? `${output}\nIt ran for over ${PROBE_TIMEOUT_S} s.` : output);
        return { flaw: exit_code === 0 ? undefined : flaw, evidence };
      } catch (error) {
        if (!(error instanceof SandboxDied)) throw error;
        if (user === 'root') throw new Outage('sandbox', error.message);
        return { flaw, evidence: error.message };
      }
    };
    return withSandbox(openSandbox(task, signal), signal, async (sandbox) => {
      const started = task.environment.healthcheck && (await run(sandbox, START_SERVICES, 'broken_services'));
      return started?.flaw ? started : run(sandbox, script, flaw);
    });
  }
}
