import { setTimeout as sleep } from 'node:timers/promises';
import type { Solver } from '../../schemas/solver.ts';
import { Outage } from '../errors.ts';
import type { TokenSequence } from '../models/model.ts';
import { type OpenSandbox, type Sandbox, SandboxDied } from '../sandbox/sandbox.ts';
import { Shell } from '../sandbox/shell.ts';
import type { Task } from '../tasks/task.ts';
import { grade } from './grading.ts';
import { type Agent, converse, type Progress } from './loop.ts';
import type { Episode, Lost, Outcome, Stop, Transcript } from './outcome.ts';
import { prepare } from './preparation.ts';

const TRIES = 3;

export interface EpisodeSpec {
  task: Task;
  /** Called once for each try. Undefined is `nop`. */
  createAgent(): Agent | undefined;
  rules: Pick<Solver, 'max_output_chars' | 'timeout_multiplier' | 'unsubmitted'>;
}

export interface Played {
  episode: Episode;
  transcript: Transcript;
  sequence?: TokenSequence;
}

/** The one episode runner, for gates, solving, rollouts and evaluation. After an outage it starts over in a new sandbox. */
export async function runEpisode(
  spec: EpisodeSpec,
  openSandbox: OpenSandbox,
  signal: AbortSignal,
): Promise<Played | Lost> {
  const inSandbox = async <T>(action: (sandbox: Sandbox) => Promise<T>): Promise<T> => {
    const sandbox = await openSandbox(spec.task, signal);
    const close = () => sandbox.close();
    signal.addEventListener('abort', close);
    try {
      signal.throwIfAborted();
      return await action(sandbox);
    } finally {
      signal.removeEventListener('abort', close);
      await close();
      // Cancelling kills the sandbox, and that must not pass for an outcome.
      signal.throwIfAborted();
    }
  };

  for (let tries = 1; ; tries++) {
    try {
      const played = await inSandbox((sandbox) => play(spec, sandbox, signal));
      if (neverStarted(played.episode.outcome))
        await inSandbox((sandbox) => checkVerifierStarts(spec, sandbox, signal));
      return played;
    } catch (error) {
      // `play` catches the deaths that an agent may have caused, so this one came before any agent acted.
      const outage = error instanceof SandboxDied ? new Outage('sandbox', error.message) : error;
      if (!(outage instanceof Outage)) throw error;
      if (tries === TRIES) return { kind: 'lost', cause: outage.source, detail: outage.message };
      await sleep(500 * tries, undefined, { signal });
    }
  }
}

async function play({ task, createAgent, rules }: EpisodeSpec, sandbox: Sandbox, signal: AbortSignal): Promise<Played> {
  const started = performance.now();
  const agent = createAgent();
  const messages = agent?.harness.open(task.instruction) ?? [];
  const progress: Progress = { messages, steps: 0, usage: { prompt_tokens: 0, completion_tokens: 0 } };
  const shell = new Shell(sandbox, { user: task.agent.user, env: agent?.env }, rules.max_output_chars);
  await prepare(sandbox, task, agent?.needs_solution ?? false, signal);
  if (agent) await shell.start();

  let stop: Stop = 'sandbox_died';
  let verdict: { outcome: Outcome; log: string } = { outcome: { kind: 'graded', reward: 0 }, log: '' };
  try {
    const timeLimit_s = (task.agent.timeout_s ?? Number.POSITIVE_INFINITY) * rules.timeout_multiplier;
    stop = agent ? await converse(agent, shell, progress, timeLimit_s, signal) : 'submitted';
    if (stop === 'context_limit' && progress.steps === 0) {
      throw new Outage('model', "The first prompt and max_tokens do not fit in the model's context.");
    }
    if (stop === 'submitted' || rules.unsubmitted === 'grade')
      verdict = await grade(sandbox, task, rules.timeout_multiplier);
  } catch (error) {
    if (!(error instanceof SandboxDied) || progress.steps === 0) throw error;
    verdict = { outcome: { kind: 'ungraded', cause: 'sandbox_died', detail: error.message }, log: '' };
  }

  const { steps, usage } = progress;
  const seconds = Math.round(performance.now() - started) / 1000;
  return {
    episode: {
      outcome: verdict.outcome,
      stop,
      steps,
      usage,
      seconds,
      image: sandbox.image,
      saw_solution: agent?.needs_solution,
    },
    transcript: { messages, tools: agent?.harness.tools, verifier_log: verdict.log },
    sequence: agent?.conversation.sequence,
  };
}

const neverStarted = (outcome: Outcome): outcome is Outcome & { kind: 'ungraded' } =>
  outcome.kind === 'ungraded' && outcome.cause === 'verifier_not_started';

/** A verifier that fails to start in an untouched sandbox too was not broken by the agent. */
async function checkVerifierStarts({ task, rules }: EpisodeSpec, sandbox: Sandbox, signal: AbortSignal): Promise<void> {
  await prepare(sandbox, task, false, signal);
  const { outcome } = await grade(sandbox, task, rules.timeout_multiplier);
  if (neverStarted(outcome))
    throw new Outage('verifier', `The verifier cannot start in an untouched sandbox: ${outcome.detail}`);
}
