import { stat } from 'node:fs/promises';
import { basename } from 'node:path';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { isArchive, isParquet } from '../datasets/packed.ts';
import { fetchRemote, isRepository, type Remote, resolveRemote } from '../datasets/remote.ts';
import { type Selection, select } from '../datasets/selection.ts';
import { FatalError, ignoring, UsageError } from '../errors.ts';
import { digestFile, keyOf } from '../hash.ts';
import { Faults } from '../recipe/faults.ts';
import type { Scope } from '../recipe/scope.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { withScratch } from '../store/scratch.ts';
import { itemRef } from '../store/store.ts';
import type { FoundTask } from '../tasks/batches.ts';
import { type TaskFolder, taskFolders } from '../tasks/discover.ts';
import { readTasks, stampTasks } from '../tasks/intake.ts';
import { readTaskFolder } from '../tasks/layouts.ts';
import { FEW_TASKS, gatherTasks, saveTask, taskRef, taskSet } from '../tasks/library.ts';
import type { Job, StageContext, StageKind, WorkContext } from './stage.ts';

const VERSION = 3;

interface Local {
  path: string;
  selection: Selection;
}

type Checked = FoundTask & TaskFolder;

/** A large folder, an archive or a download. A worker reads it, once, and packs its tasks. */
type Dataset = (Local & { stamp: string; count: number }) | (Local & { archive_digest: string }) | { remote: Remote };

/** A folder of a few tasks is read with the recipe, so its faults come with the recipe's. */
export type Import = { found: Checked[] } | Dataset;

const byPath = ({ folder }: TaskFolder) => displayPath(folder);

export const importTasks: StageKind<'import', Import> = {
  async resolve(given, scope) {
    const settings = await withoutFaultyKeys(given, scope);
    const { from, registry, include, exclude, limit } = settings;
    const registryFolder = await scope.resolve('registry', (folder) => folder);
    return scope.resolve('from', async (folder): Promise<Import> => {
      const path = resolvePath(folder, from);
      const stats = given.registry ? undefined : await stat(path).catch(ignoring('ENOENT', 'ENOTDIR'));
      for (const key of ['commit', 'path'] as const) {
        if (settings[key] && (stats || !isRepository(from)))
          await scope.fault(key, 'is only for a git URL or a Hugging Face dataset');
      }
      const local = { path, selection: { include, exclude, limit } };
      // The name means nothing without its registry, whose fault is reported.
      if (given.registry && !registry) return { found: [] };
      const remote = stats ? undefined : await resolveRemote(settings, registryFolder);
      if (remote) return { remote };
      if (stats?.isFile()) {
        if (isArchive(path) || isParquet(path)) return { ...local, archive_digest: await digestFile(path) };
        throw new UsageError(`${displayPath(path)} is not a folder, nor a .zip, .tar, .tar.gz, .tgz or .parquet file`);
      }
      const folders = select(taskFolders(path), local.selection);
      if (folders.length > FEW_TASKS) return { ...local, stamp: await stampTasks(folders), count: folders.length };
      const { found } = await readTasks(folders, byPath);
      return { found: found.map((task, at) => ({ ...(folders[at] as TaskFolder), ...task })) };
    });
  },

  job: (source, context) => ('found' in source ? folderJob(source.found, context) : datasetJob(source, context)),
};

function folderJob(found: Checked[], { store, sandbox }: StageContext): Job {
  checkVariables(found, sandbox.allow_env);
  const tasks = refsOf(found);
  const perform = async (indexes: number[], { signal, emit }: WorkContext) => {
    await mapLimit(indexes, FILES_AT_ONCE, async (index) => {
      signal.throwIfAborted();
      const { folder, digest } = found[index] as Checked;
      if ((await saveTask(store, await readTaskFolder(folder))) !== digest) throw changed(folder);
      emit({ event: 'item' });
    });
  };
  return {
    identity: { VERSION, tasks },
    work: () => [{ resource: 'workflows', unit: 'tasks', items: tasks.map(({ digest }) => taskRef(digest)), perform }],
    finish: async () => taskSet(tasks),
  };
}

function datasetJob(dataset: Dataset, { store, sandbox }: StageContext): Job {
  // An archive that is one task gives it its name.
  const path = 'archive_digest' in dataset ? basename(dataset.path) : undefined;
  const item = `${itemRef('datasets', keyOf({ VERSION, ...dataset, path }))}.json`;
  const label = 'stamp' in dataset ? byPath : ({ name }: TaskFolder) => name;
  const perform = async (_: number[], { signal, emit }: WorkContext) => {
    const { found, stamp } = await withScratch(store, async (scratch) =>
      readTasks(await foldersOf(dataset, scratch, signal), label, { store, signal }),
    );
    if ('stamp' in dataset && stamp !== dataset.stamp) throw changed(dataset.path);
    checkVariables(found, sandbox.allow_env);
    await store.commitJson(item, refsOf(found));
    emit({ event: 'item' });
  };
  return {
    identity: { item },
    work: () => [{ resource: 'workflows', unit: 'dataset', items: [item], perform }],
    finish: async () => gatherTasks(store, await store.read(item)),
  };
}

const refsOf = (found: FoundTask[]) => found.map(({ name, digest }) => ({ name, digest }));

/** So that the tasks are checked whatever else is wrong with the stage, and all its faults come at once. */
async function withoutFaultyKeys(settings: StageSettings<'import'>, scope: Scope): Promise<StageSettings<'import'>> {
  const entries = Object.entries(settings).map(async ([key, value]) => [key, await scope.resolve(key, () => value)]);
  return Object.fromEntries(await Promise.all(entries));
}

async function foldersOf(source: Dataset, scratch: string, signal: AbortSignal): Promise<TaskFolder[]> {
  if ('remote' in source) return fetchRemote(source.remote, scratch, signal);
  if ('stamp' in source) return select(taskFolders(source.path), source.selection);
  if ((await digestFile(source.path)) !== source.archive_digest) throw changed(source.path);
  const { unpackTasks } = await import('../datasets/archives.ts');
  return select(await unpackTasks([source.path], scratch, signal), source.selection);
}

const changed = (path: string) =>
  new FatalError(`${path} changed after the run started. Run again to import it as it is now.`);

function checkVariables(tasks: FoundTask[], allowed: string[]): void {
  const faults = tasks.flatMap(({ name, variables }) => {
    const refused = variables.filter((variable) => !allowed.includes(variable));
    return refused.length > 0
      ? [`${name}: asks for ${refused.join(', ')} from the worker's environment; allow that under sandbox.allow_env`]
      : [];
  });
  if (faults.length > 0) throw new Faults(faults);
}
