import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { fetchRemote, type Remote, resolveRemote } from '../datasets/remote.ts';
import { select } from '../datasets/selection.ts';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { isGitUrl } from '../hosts/git.ts';
import { Faults } from '../recipe/faults.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { exists, itemRef, type Store } from '../store/store.ts';
import { checkTasks, type FoundTask, readTaskFolder, taskFolders } from '../tasks/discover.ts';
import { saveTask, taskRef, taskSet } from '../tasks/library.ts';
import type { Job, StageContext, StageKind, WorkContext } from './stage.ts';

const VERSION = 1;

/** A folder is read with the recipe, so its faults come with the recipe's. A dataset is read when a worker has it. */
type Import = { found: FoundTask[] } | { remote: Remote };

export const importTasks: StageKind<'import', Import> = {
  async resolve(settings, scope) {
    for (const key of ['commit', 'path'] as const) {
      if (settings[key] && !isGitUrl(String(settings.from))) await scope.fault(key, 'is only for a git URL');
    }
    // An empty key stands for the whole stage, which must be free of faults before anything is read or asked.
    const isSound = await scope.resolve([], () => true);
    const registryFolder = await scope.resolve('registry', (folder) => folder);
    return scope.resolve('from', async (folder) => {
      if (!isSound) return { found: [] };
      const path = resolvePath(folder, settings.from);
      const isLocal = !settings.registry && (await exists(path));
      const remote = isLocal ? undefined : await resolveRemote(settings, registryFolder);
      if (remote) return { remote };
      return { found: await checkTasks(select(await taskFolders(path), settings), (task) => displayPath(task.folder)) };
    });
  },

  job: (source, context) => ('found' in source ? localJob(source.found, context) : remoteJob(source.remote, context)),
};

function localJob(found: FoundTask[], { store, sandbox }: StageContext): Job {
  checkVariables(found, sandbox.allow_env);
  const tasks = found.map(({ name, digest }) => ({ name, digest }));
  const perform = (indexes: number[], work: WorkContext) =>
    save(
      store,
      indexes.map((index) => found[index] as FoundTask),
      work,
    );
  return {
    identity: { VERSION, tasks },
    work: () => [{ resource: 'workflows', unit: 'tasks', items: tasks.map(({ digest }) => taskRef(digest)), perform }],
    finish: async () => taskSet(tasks),
  };
}

function remoteJob(remote: Remote, { store, sandbox }: StageContext): Job {
  const item = `${itemRef('datasets', keyOf({ VERSION, remote }))}.json`;
  const perform = async (_: number[], work: WorkContext) => {
    const found = await checkTasks(await fetchRemote(remote), ({ name }) => name);
    checkVariables(found, sandbox.allow_env);
    await save(store, found, { ...work, emit() {} });
    await store.commitJson(
      item,
      found.map(({ name, digest }) => ({ name, digest })),
    );
    work.emit({ event: 'item' });
  };
  return {
    identity: { item },
    work: () => [{ resource: 'workflows', unit: 'dataset', items: [item], perform }],
    finish: async () => taskSet(await store.read(item)),
  };
}

async function save(store: Store, tasks: FoundTask[], { emit, signal }: WorkContext): Promise<void> {
  await mapLimit(tasks, FILES_AT_ONCE, async ({ folder, digest }) => {
    signal.throwIfAborted();
    if ((await saveTask(store, await readTaskFolder(folder))) !== digest) {
      throw new FatalError(`${folder} changed after the run started. Run again to import it as it is now.`);
    }
    emit({ event: 'item' });
  });
}

function checkVariables(tasks: FoundTask[], allowed: string[]): void {
  const faults = tasks.flatMap(({ name, variables }) => {
    const refused = variables.filter((variable) => !allowed.includes(variable));
    return refused.length > 0
      ? [`${name}: asks for ${refused.join(', ')} from the worker's environment; allow that under sandbox.allow_env`]
      : [];
  });
  if (faults.length > 0) throw new Faults(faults);
}
