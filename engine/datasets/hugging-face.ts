import { join, posix } from 'node:path';
import { groupBy } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { downloadSnapshot } from '../hub/download.ts';
import { filesAt, type HubCommit, type HubFile } from '../hub/snapshot.ts';
import { cachePath } from '../paths.ts';
import type { TaskFolder } from '../tasks/discover.ts';
import { isWithin } from '../tasks/files.ts';
import { layoutOf, SIGNS_OF_A_TASK } from '../tasks/layouts.ts';
import { unpackTasks } from './archives.ts';
import { isArchive, isParquet } from './packed.ts';
import { type Selection, select } from './selection.ts';

/** The task folders at `path` in a Hub dataset; or else those in its archives; or else those in its Parquet files. */
export async function fetchDataset(
  { dataset, path, selection }: { dataset: HubCommit; path: string; selection: Selection },
  scratch: string,
  signal: AbortSignal,
): Promise<TaskFolder[]> {
  const all = (await filesAt(dataset, signal)).sort((a, b) => (a.path < b.path ? -1 : 1));
  const files = path ? all.filter((file) => isWithin(file.path, path)) : all;
  const tasks = [path, posix.join(path, 'tasks')]
    .map((root) => tasksAt(root, files, dataset.repo))
    .find(({ length }) => length > 0);
  if (tasks) {
    const selected = select(tasks, selection);
    // Not in Hugging Face's own cache, where Python makes every file a link.
    const root = await downloadSnapshot({ ...dataset, files: selected.flatMap(partsOf) }, signal, cachePath('hub'));
    return selected.map(({ name, folder }) => ({ name, folder: join(root, folder) }));
  }

  const archives = files.filter(
    (file) => isArchive(file.path) && [file.path, posix.dirname(file.path)].includes(path || '.'),
  );
  const packed = archives.length > 0 ? archives : files.filter((file) => isParquet(file.path));
  if (packed.length === 0)
    throw new UsageError(
      `${dataset.repo} has no task folders, archives or Parquet files ${path ? `at ${path}` : 'at its top'}`,
    );
  const root = await downloadSnapshot({ ...dataset, files: packed }, signal);
  const paths = packed.map((file) => join(root, file.path));
  return select(await unpackTasks(paths, scratch, signal), selection);
}

interface ListedTask extends TaskFolder {
  files: HubFile[];
}

/** The first name in `path` after `folder`. */
const nameUnder = (folder: string, path: string) => path.slice(folder ? folder.length + 1 : 0).split('/')[0] ?? '';

function tasksAt(root: string, all: HubFile[], repo: string): ListedTask[] {
  const files = root ? all.filter(({ path }) => path.startsWith(`${root}/`)) : all;
  const isTask = ({ folder, files }: ListedTask) =>
    files.some(({ path }) => SIGNS_OF_A_TASK.includes(nameUnder(folder, path)));
  const itself = { name: posix.basename(root || repo), folder: root, files };
  if (isTask(itself)) return [itself];
  return [...groupBy(files, ({ path }) => nameUnder(root, path))]
    .map(([name, files]) => ({ name, folder: posix.join(root, name), files }))
    .filter((task) => !task.name.startsWith('.') && isTask(task))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** Recorded solutions and built images are often most of a dataset, and are not downloaded. */
function partsOf({ folder, files }: ListedTask): HubFile[] {
  const layout = layoutOf(files.map(({ path }) => nameUnder(folder, path)));
  return files.filter(({ path }) => layout?.parts(nameUnder(folder, path)) ?? true);
}
