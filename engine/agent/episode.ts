import { setTimeout as sleep } from 'node:timers/promises';
import type { Solver } from '../../schemas/solver.ts';
import { Outage } from '../errors.ts';
import type { TokenSequence } from '../models/model.ts';
import { type OpenSandbox, SandboxDied, withSandbox } from '../sandbox/sandbox.ts';
import type { Step, Task } from '../tasks/task.ts';
import { Attempt } from './attempt.ts';
import type { Agent } from './loop.ts';
import type { Episode, Lost, Outcome, Transcript } from './outcome.ts';

const TRIES = 3;

export interface EpisodeSpec {
  task: Task;
  /** Called for each step of each try. Undefined is `nop`. */
  createAgent(step: Step): Agent | undefined;
  rules: Pick<Solver, 'max_output_chars' | 'timeout_multiplier' | 'unsubmitted'>;
}

export interface Played {
  episode: Episode;
  transcript: Transcript;
  /** One for each conversation, if the model is sampled token by token. */
  sequences: TokenSequence[];
}

const neverStarted = (outcome: Outcome): outcome is Outcome & { kind: 'ungraded' } =>
  outcome.kind === 'ungraded' && outcome.cause === 'verifier_not_started';

/** The one episode runner, for gates, solving, rollouts and evaluation. After an outage it starts over in a new sandbox. */
export async function runEpisode(
  spec: EpisodeSpec,
  openSandbox: OpenSandbox,
  signal: AbortSignal,
): Promise<Played | Lost> {
  const inNewSandbox = <T>(action: (attempt: Attempt) => Promise<T>) =>
    withSandbox(openSandbox(spec.task, signal), signal, (sandbox) =>
      action(new Attempt(spec, sandbox, openSandbox, signal)),
    );

  for (let tries = 1; ; tries++) {
    try {
      const { played, step } = await inNewSandbox(async (attempt) => ({
        played: await attempt.play(),
        step: attempt.step,
      }));
      if (!neverStarted(played.episode.outcome)) return played;
      // A verifier that fails to start in an untouched sandbox too was not broken by the agent.
      const outcome = (await inNewSandbox((attempt) => attempt.gradeUntouched(step)))?.outcome;
      if (!outcome || !neverStarted(outcome)) return played;
      throw new Outage('verifier', `The verifier cannot start in an untouched sandbox: ${outcome.detail}`);
    } catch (error) {
      // An attempt keeps the deaths that an agent may have caused, so this one came before any agent acted.
      const outage = error instanceof SandboxDied ? new Outage('sandbox', error.message) : error;
      if (!(outage instanceof Outage)) throw error;
      if (tries === TRIES || outage.source === 'task')
        return { kind: 'lost', cause: outage.source, detail: outage.message };
      await sleep(500 * tries, undefined, { signal });
    }
  }
}
