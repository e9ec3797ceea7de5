import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';
import type { Outcome } from '../agent/outcome.ts';
import { checkedAgainstLog, gradedBy } from '../agent/verdict.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { groupBy, sum } from '../collections.ts';
import { ignoring, UsageError } from '../errors.ts';
import { namesIn, readJson } from '../store/store.ts';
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

/** The parts of a job's result.json that are read. */
export interface JobRecord {
  n_total_trials?: number;
  started_at?: string;
  updated_at?: string;
  finished_at?: string | null;
}

/** Gives the path to read in place of another. */
export type Locate = (path: string) => string;

export const entriesOf = async (dir: string): Promise<string[]> =>
  (await namesIn(dir)).sort().map((name) => join(dir, name));

const isTrial = (trial: Trial | undefined): trial is Trial => typeof trial?.task_name === 'string';

export async function holdsTrials(dir: string, locate: Locate): Promise<boolean> {
  for (const entry of await entriesOf(dir)) if (isTrial(await readResult(entry, locate))) return true;
  return false;
}

/** Undefined if the folder holds no trials. */
export async function readHarborResult(dir: string, locate: Locate = (path) => path): Promise<Result | undefined> {
  const trials = (await mapLimit(await entriesOf(dir), FILES_AT_ONCE, (entry) => readTrial(entry, locate))).flat();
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
  const planned = (await readResult<JobRecord>(dir, locate))?.n_total_trials ?? 0;
  const gaps = planned > trials.length ? [`${planned - trials.length} of ${planned} trials have no result.`] : [];
  return { origin: 'harbor', cells, gaps };
}

export async function readResult<T>(dir: string, locate: Locate): Promise<T | undefined> {
  const path = join(dir, 'result.json');
  return readJson<T>(locate(path)).catch((error) => {
    if (error instanceof SyntaxError) throw new UsageError(`${path} is not JSON: ${error.message}`);
    return ignoring('ENOENT', 'ENOTDIR')(error);
  });
}

async function readTrial(dir: string, locate: Locate) {
  const trial = await readResult<Trial>(dir, locate);
  if (!isTrial(trial)) return [];
  if (typeof trial.agent_info?.name !== 'string')
    throw new UsageError(`${join(dir, 'result.json')} is not a Harbor trial's result: it has no agent_info.name`);
  const steps = trial.step_results ?? [];
  // A step's failure is recorded in that step alone.
  const exceptions = [trial, ...steps].flatMap(({ exception_info }) => exception_info ?? []);
  const records = (trial.agent_result ? [trial] : steps).flatMap(({ agent_result }) => agent_result ?? []);
  const costs = records.flatMap(({ cost_usd }) => cost_usd ?? []);
  const stop = trial.agent_result?.metadata?.stop;
  const timedOut = exceptions.some(({ exception_type }) => exception_type === 'AgentTimeoutError');
  const step_dirs = steps.length > 0 ? steps.map(({ step_name }) => join(dir, 'steps', basename(step_name))) : [dir];
  const log = await readLog(step_dirs.at(-1) ?? dir, locate);
  return [
    {
      dir,
      step_dirs,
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
export async function readLog(dir: string, locate: Locate): Promise<string> {
  const path = locate(join(dir, 'verifier', 'test-stdout.txt'));
  const file = await stat(path).catch(ignoring('ENOENT', 'ENOTDIR'));
  return file?.isFile() ? text(createReadStream(path, { start: Math.max(0, file.size - LOG_BYTES) })) : '';
}
