import { basename, resolve } from 'node:path';
import { sum } from '../collections.ts';
import { keyOf } from '../hash.ts';
import {
  entriesOf,
  holdsTrials,
  type JobRecord,
  type Locate,
  readHarborResult,
  readResult,
} from '../report/harbor-result.ts';
import { readHarborTranscript } from '../report/harbor-transcript.ts';
import { byModelAndSuite } from '../report/result.ts';
import { confinedTo } from './confinement.ts';
import { indexedEpisodes } from './episodes.ts';
import { type EpisodeSet, type Progress, type RunEntry, type Stage, unfinishedStatus } from './run.ts';

const STAGE = 'trials';

/** A job is shown as a run with one stage. Its trials are read again when Harbor has updated its result.json. */
function harborJob(dir: string, locate: Locate): () => Promise<RunEntry> {
  const name = basename(dir);
  const id = `${name.replace(/[^\w.-]/g, '-')}/${keyOf([dir]).slice(0, 8)}`;
  let read: { version: string; job: ReturnType<typeof readJob> } | undefined;
  return async () => {
    const record = (await readResult<JobRecord>(dir, locate)) ?? {};
    const isOver = record.finished_at !== null;
    const status = isOver ? 'done' : unfinishedStatus(Date.parse(record.updated_at ?? ''));
    const job = () => {
      const version = keyOf(record);
      if (read?.version !== version) read = { version, job: readJob(dir, locate, record) };
      return read.job;
    };
    return {
      ...{ id, name, status, is_latest: true },
      started: record.started_at ? new Date(record.started_at) : undefined,
      stages: async () => [(await job()).stage],
      progress: async (): Promise<Progress> => {
        const { done, total, spent_usd } = await job();
        return {
          spent_usd,
          stages: { [STAGE]: { status: isOver ? 'done' : 'running', unit: 'episodes', done, total, lost: 0 } },
        };
      },
    };
  };
}

async function readJob(dir: string, locate: Locate, { n_total_trials = 0 }: JobRecord) {
  const { cells = [], gaps = [] } = (await readHarborResult(dir, locate)) ?? {};
  const sets = cells.map(({ model, suite, metrics, episodes }): EpisodeSet => {
    const listed = episodes.map((episode) => ({ ...episode, id: basename(episode.dir) }));
    return {
      ...{ name: `${model} on ${suite}`, kind: 'scored', model, suite, metrics, players: [] },
      episodes: indexedEpisodes(
        async () => listed,
        ({ step_dirs = [] }) => readHarborTranscript(step_dirs, locate),
      ),
    };
  });
  const stage: Stage = {
    ...{ name: STAGE, uses: 'harbor', needs: [], inputs: [], notes: gaps },
    metrics: byModelAndSuite(cells),
    sets: async () => sets,
  };
  const done = sum(cells.map(({ episodes }) => episodes.length));
  const spent_usd = sum(cells.map(({ metrics }) => metrics.cost_usd ?? 0));
  return { stage, done, total: Math.max(done, n_total_trials), spent_usd };
}

/** Lists the job that a folder is, or the jobs in it, as they are now. */
export function harborJobs(root: string): () => Promise<RunEntry[]> {
  const locate = confinedTo(root);
  const jobs = new Map<string, () => Promise<RunEntry>>();
  const isJob = async (dir: string) => {
    if (!jobs.has(dir) && (await holdsTrials(dir, locate))) jobs.set(dir, harborJob(dir, locate));
    return jobs.has(dir);
  };
  return async () => {
    const top = resolve(root);
    if (!(await isJob(top))) for (const dir of await entriesOf(top)) await isJob(dir);
    return Promise.all([...jobs.values()].map((entry) => entry()));
  };
}
