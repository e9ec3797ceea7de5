import { ignoring, UsageError } from '../errors.ts';
import { suggest } from '../recipe/faults.ts';
import { exists, Store } from '../store/store.ts';
import { harborJobs } from './harbor-jobs.ts';
import type { RunEntry } from './run.ts';
import { storedRuns } from './stored-runs.ts';

/** Every run that can be shown, newest first. */
export type Catalog = () => Promise<RunEntry[]>;

async function openFolder(dir: string): Promise<Catalog> {
  if (!(await exists(dir))) throw new UsageError(`There is no ${dir}. Run a recipe first, or name a store or a job.`);
  if (await new Store(dir).id().catch(ignoring('ENOTDIR'))) return storedRuns(dir);
  const jobs = harborJobs(dir);
  if ((await jobs()).length > 0) return jobs;
  throw new UsageError(`${dir} is not a store, a Harbor job or a folder of jobs: it has no store.json and no trials`);
}

/** With `names`, it holds only the runs that have one of them. */
export async function openCatalog(dirs: string[], names: string[] = []): Promise<Catalog> {
  const folders = await Promise.all(dirs.map(openFolder));
  const all = async () => (await Promise.all(folders.map((runs) => runs()))).flat();
  const known = [...new Set((await all()).map(({ name }) => name))];
  const unknown = names.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new UsageError(`--run: there is no run "${unknown}"; ${suggest(unknown, known)}`);
  return async () =>
    (await all())
      .filter(({ name }) => names.length === 0 || names.includes(name))
      .sort((a, b) => (Number(b.started) || 0) - (Number(a.started) || 0));
}
