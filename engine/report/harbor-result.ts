import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Outcome } from '../agent/outcome.ts';
import { checkedAgainstLog, gradedBy } from '../agent/verdict.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { groupBy, sum } from '../collections.ts';
import { ignoring, UsageError } from '../errors.ts';
import { readJson } from '../store/store.ts';
import { causeFor } from './harbor-errors.ts';
import { summarize } from './metrics.ts';
import type { Result } from './result.ts';

const LOG_BYTES = 64 * 1024;

interface Phase {
  agent_result?: {
    n_input_tokens?: number | null;
    n_output_tokens?: number | null;
    cost_usd?: number | null;
    metadata?: { stop?: unknown } | null;
  } | null;
  exception_info?: {
    exception_type: string;
    exception_message: string;
    policy?: { has_valid_reward: boolean };
  } | null;
}

/** The parts of a trial's result.json that scores need. */
interface Trial extends Phase {
  task_name: string;
  source?: string | null;
  agent_info: { name: string; model_info?: { name: string } | null };
  verifier_result?: { rewards?: Record<string, number> | null } | null;
  step_results?: (Phase & { step_name: string })[] | null;
}

/** Undefined if the folder holds no trials. */
export async function readHarborResult(dir: string): Promise<Result | undefined> {
  const names = (await readdir(dir).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? [];
  const trials = (await mapLimit(names.sort(), FILES_AT_ONCE, (name) => readTrial(join(dir, name)))).flat();
  if (trials.length === 0) return undefined;

  const groups = [...groupBy(trials, ({ agent, model, suite }) => JSON.stringify([agent, model, suite])).values()];
  const entrants = groups.map((episodes) => ({ ...(episodes[0] as (typeof trials)[number]), episodes }));
  // The agent is named only where the model and the dataset do not tell two results apart.
  const namesClash = groupBy(entrants, ({ model, suite }) => JSON.stringify([model, suite])).size < entrants.length;
  const cells = entrants.map(({ agent, model, suite, episodes }) => ({
    model: model === undefined ? agent : namesClash ? `${agent}__${model}` : model,
    suite,
    harness: agent,
    episodes,
    metrics: summarize(episodes),
  }));
  const planned = (await readResult<{ n_total_trials?: number }>(dir))?.n_total_trials ?? 0;
  const gaps = planned > trials.length ? [`${planned - trials.length} of ${planned} trials have no result.`] : [];
  return { origin: 'harbor', cells, gaps };
}

async function readResult<T>(dir: string): Promise<T | undefined> {
  const path = join(dir, 'result.json');
  return readJson<T>(path).catch((error) => {
    if (error instanceof SyntaxError) throw new UsageError(`${path} is not JSON: ${error.message}`);
    return ignoring('ENOENT', 'ENOTDIR')(error);
  });
}

async function readTrial(dir: string) {
  const trial = await readResult<Trial>(dir);
  if (typeof trial?.task_name !== 'string') return [];
  if (typeof trial.agent_info?.name !== 'string')
    throw new UsageError(`${join(dir, 'result.json')} is not a Harbor trial's result: it has no agent_info.name`);
  const steps = trial.step_results ?? [];
  // A step's failure is recorded in that step alone.
  const exceptions = [trial, ...steps].flatMap(({ exception_info }) => exception_info ?? []);
  const records = (trial.agent_result ? [trial] : steps).flatMap(({ agent_result }) => agent_result ?? []);
  const costs = records.flatMap(({ cost_usd }) => cost_usd ?? []);
  const stop = trial.agent_result?.metadata?.stop;
  const timedOut = exceptions.some(({ exception_type }) => exception_type === 'AgentTimeoutError');
  const lastStep = steps.at(-1)?.step_name;
  const log = await readLog(lastStep ? join(dir, 'steps', basename(lastStep)) : dir);
  return [
    {
      dir,
      task: trial.task_name,
      agent: trial.agent_info.name,
      model: trial.agent_info.model_info?.name,
      suite: trial.source ?? 'adhoc',
      outcome: checkedAgainstLog(outcomeOf(trial, exceptions), log),
      stop: typeof stop === 'string' ? stop : timedOut ? 'time_limit' : undefined,
      usage: {
        prompt_tokens: sum(records.map(({ n_input_tokens }) => n_input_tokens ?? 0)),
        completion_tokens: sum(records.map(({ n_output_tokens }) => n_output_tokens ?? 0)),
      },
      cost_usd: costs.length > 0 ? sum(costs) : undefined,
    },
  ];
}

function outcomeOf(trial: Trial, exceptions: NonNullable<Phase['exception_info']>[]): Outcome {
  // Newer versions of Harbor keep a reward that followed, say, a model server's failure, and mark it as not valid.
  const voiding = exceptions.find(({ policy }) => policy?.has_valid_reward === false);
  const graded = gradedBy(trial.verifier_result?.rewards ?? {});
  if (graded && !voiding) return graded;
  const exception = voiding ?? exceptions.at(-1);
  if (!exception) return { kind: 'ungraded', cause: 'no_reward', detail: 'The trial has no reward and no exception.' };
  return { kind: 'ungraded', cause: causeFor(exception.exception_type), detail: exception.exception_message };
}

/** As much of its end as our own episodes keep. */
async function readLog(dir: string): Promise<string> {
  const path = join(dir, 'verifier', 'test-stdout.txt');
  const file = await stat(path).catch(ignoring('ENOENT', 'ENOTDIR'));
  return file?.isFile() ? text(createReadStream(path, { start: Math.max(0, file.size - LOG_BYTES) })) : '';
}
