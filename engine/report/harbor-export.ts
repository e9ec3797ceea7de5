import { randomUUID } from 'node:crypto';
import { mkdir, readdir, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Episode, Outcome, Transcript } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { groupBy } from '../collections.ts';
import { ignoring, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { packagePath } from '../paths.ts';
import { readJson } from '../store/store.ts';
import { toAtif } from './atif.ts';
import { exceptionFor } from './harbor-errors.ts';
import { summarize } from './metrics.ts';
import type { Cell, ReportedEpisode } from './result.ts';

interface Job {
  id: string;
  dir: string;
  version: string;
}

type Trial = Awaited<ReturnType<typeof writeTrial>>;

/** Lost episodes become trials that are still to run, because a trial with an error could be read as a zero. */
export async function exportHarborJob(cells: Cell[], target: string): Promise<void> {
  const dir = resolve(target);
  if ((await readdir(dir).catch(ignoring('ENOENT')))?.length)
    throw new UsageError(`${target} is not empty; export to a new folder`);
  const { version } = await readJson<{ version: string }>(packagePath('package.json'));
  const job = { id: randomUUID(), dir, version };
  const evals: [string, object][] = [];
  let trials: Trial[] = [];
  for (const cell of cells) {
    const played = cell.episodes.filter(({ outcome }) => outcome.kind !== 'lost');
    const written = await mapLimit(played, FILES_AT_ONCE, (episode) => writeTrial(job, cell, episode));
    const key = [agentName(cell), cell.model, cell.suite ?? 'adhoc'].filter(Boolean).join('__');
    evals.push([key, evalStats(cell, written)]);
    trials = trials.concat(written);
  }

  const { episodes, ungraded, lost, usage, cost_usd } = summarize(cells.flatMap((cell) => cell.episodes));
  const now = new Date().toISOString();
  const times = trials.flatMap(({ started_at, finished_at }) => [started_at, finished_at]).sort();
  const agents = groupBy(cells.map(agentConfig), (agent) => JSON.stringify(agent));
  await write(join(dir, 'config.json'), {
    job_name: basename(dir),
    jobs_dir: dirname(dir),
    agents: [...agents.values()].map(([agent]) => agent),
  });
  await write(join(dir, 'result.json'), {
    id: job.id,
    started_at: times[0] ?? now,
    finished_at: times.at(-1) ?? now,
    n_total_trials: episodes + lost,
    stats: {
      n_completed_trials: episodes,
      n_errored_trials: ungraded,
      n_pending_trials: lost,
      evals: Object.fromEntries(evals),
      n_input_tokens: usage.prompt_tokens,
      n_output_tokens: usage.completion_tokens,
      cost_usd,
    },
  });
}

const agentName = ({ harness }: Cell) => `tmax-${harness.replaceAll('_', '-')}`;
const agentConfig = (cell: Cell) => ({ name: agentName(cell), model_name: cell.model });

/** Half of a surrogate pair, which a model can write, makes Harbor's parser refuse the file. */
const wellFormed = (_: string, value: unknown) => (typeof value === 'string' ? value.toWellFormed() : value);

async function write(path: string, content: string | object): Promise<void> {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(path, typeof content === 'string' ? content : `${JSON.stringify(content, wellFormed, 2)}\n`);
}

async function writeTrial(job: Job, cell: Cell, reported: ReportedEpisode) {
  const { task, digest, cost_usd } = reported;
  const record = join(reported.dir, 'episode.json');
  const { outcome, stop, steps, usage, seconds } = await readJson<Episode>(record);
  const transcript = await readJson<Transcript>(join(reported.dir, 'transcript.json'));
  // An episode is written as it ends.
  const { mtime } = await stat(record);
  const finished_at = mtime.toISOString();
  const suffix = keyOf([cell.model, cell.suite, task, basename(reported.dir)]).slice(0, 12);
  const trial_name = `${basename(task)
    .replace(/[^\w-]/g, '_')
    .slice(0, 32)}__${suffix}`;
  const dir = join(job.dir, trial_name);
  const config = {
    task: { path: task, source: cell.suite },
    trial_name,
    trials_dir: job.dir,
    agent: agentConfig(cell),
    job_id: job.id,
  };
  const agent = { name: agentName(cell), version: job.version };
  const result = {
    id: randomUUID(),
    task_name: task,
    trial_name,
    trial_uri: pathToFileURL(dir).href,
    task_id: { path: task },
    source: cell.suite,
    task_checksum: digest,
    config,
    agent_info: { ...agent, model_info: cell.model && { name: cell.model } },
    agent_result: {
      n_input_tokens: usage.prompt_tokens,
      n_output_tokens: usage.completion_tokens,
      cost_usd,
      metadata: { stop, steps },
    },
    ...verdictFields(outcome, finished_at),
    started_at: new Date(mtime.getTime() - seconds * 1000).toISOString(),
    finished_at,
  };
  const trajectory = toAtif(result.id, { ...agent, model_name: cell.model }, transcript, reported);
  await write(join(dir, 'config.json'), config);
  await write(join(dir, 'verifier', 'test-stdout.txt'), transcript.verifier_log);
  if (trajectory) await write(join(dir, 'agent', 'trajectory.json'), trajectory);
  await write(join(dir, 'result.json'), result);
  return result;
}

function verdictFields(outcome: Outcome, occurred_at: string) {
  if (outcome.kind === 'graded')
    return { verifier_result: { rewards: { ...outcome.rewards, reward: outcome.reward } } };
  const exception_type = exceptionFor(outcome.cause);
  return {
    exception_info: { exception_type, exception_message: outcome.detail, exception_traceback: '', occurred_at },
  };
}

function evalStats({ metrics }: Cell, trials: Trial[]) {
  const namesBy = (keyOf: (trial: Trial) => string | number | undefined) => {
    const groups = groupBy(trials, (trial) => String(keyOf(trial) ?? ''));
    groups.delete('');
    return Object.fromEntries([...groups].map(([key, group]) => [key, group.map(({ trial_name }) => trial_name)]));
  };
  return {
    n_trials: metrics.episodes - metrics.ungraded,
    n_errors: metrics.ungraded,
    metrics: metrics.mean_reward === null ? [] : [{ mean: metrics.mean_reward }],
    pass_at_k: metrics.pass_at_k,
    reward_stats: { reward: namesBy(({ verifier_result }) => verifier_result?.rewards.reward) },
    exception_stats: namesBy(({ exception_info }) => exception_info?.exception_type),
  };
}
