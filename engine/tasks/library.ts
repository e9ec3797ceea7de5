import { setImmediate } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { groupBy } from '../collections.ts';
import { itemRef, type Ref, type Store } from '../store/store.ts';
import { defineTask, summarizeTask } from './define.ts';
import { digestFiles, listTaskFiles, type TaskFile, writeTaskFiles } from './files.ts';
import { packedTasks, readPacked, readSummaries } from './packs.ts';
import type { Task, TaskDefinition, TaskRef, TaskSummary } from './task.ts';

// A task is stored by the digest of its content: in a folder, or in a pack until something needs its folder.

/** Up to this many tasks can each be read with the recipe, and given a folder, with no wait to speak of. */
export const FEW_TASKS = 500;

export const taskRef = (digest: string): Ref => itemRef('tasks', digest);

/** A task's name as that of a folder: one that is not hidden, and cannot be taken for a stage's own file. */
export const folderName = (name: string): string => encodeURIComponent(name).replace(/^\.|\.(?=(json|csv)$)/g, '%2E');

/** Stores a task in a folder, and returns its digest. */
export async function saveTask(store: Store, files: TaskFile[]): Promise<string> {
  const digest = digestFiles(files);
  await store.commit(taskRef(digest), (folder) => writeTaskFiles(folder, files));
  return digest;
}

/** Reads stored tasks, without unpacking them. */
export async function taskReader(store: Store): Promise<(task: Pick<TaskRef, 'digest'>) => Promise<TaskFile[]>> {
  const places = await packedTasks(store);
  return ({ digest }) => {
    const place = places.get(digest);
    return place ? readPacked(store, place) : listTaskFiles(store.path(taskRef(digest)));
  };
}

export const taskFiles = async (store: Store, task: Pick<TaskRef, 'digest'>): Promise<TaskFile[]> =>
  (await taskReader(store))(task);

/** By folder, so that the attempts at a task, which start together, unpack it once. */
const unpacking = new Map<string, Promise<unknown>>();

/** The task's folder, unpacked if need be. */
export async function taskFolder(store: Store, digest: string): Promise<string> {
  const folder = store.path(taskRef(digest));
  const unpack = async () => (await store.has(taskRef(digest))) || saveTask(store, await taskFiles(store, { digest }));
  const unpacked = unpacking.get(folder) ?? unpack().finally(() => unpacking.delete(folder));
  unpacking.set(folder, unpacked);
  await unpacked;
  return folder;
}

// The attempts at a task come close together, and a stored task never changes.
const definitions = new LRUCache<string, TaskDefinition>({
  max: 1024,
  ignoreFetchAbort: true,
  fetchMethod: async (folder) => defineTask(await listTaskFiles(folder)),
});

export async function loadTask(store: Store, { name, digest }: TaskRef): Promise<Task> {
  const folder = await taskFolder(store, digest);
  return { ...(await definitions.forceFetch(folder)), name, digest, folder };
}

/** The results are in the order of `tasks`, and the calls in any order. Only the results stay in memory. */
export async function mapTasks<T extends TaskRef, R>(
  store: Store,
  tasks: T[],
  map: (task: T & TaskSummary, index: number) => R,
): Promise<R[]> {
  const places = await packedTasks(store);
  const results = new Array<R>(tasks.length);
  const located = tasks.map((task, index) => ({ task, index, place: places.get(task.digest) }));
  for (const [pack, members] of groupBy(located, ({ place }) => place?.pack ?? '')) {
    const summaries = pack ? await readSummaries(store, pack) : [];
    for (const { task, index, place } of members) {
      const summary = place ? (summaries[place.position] as TaskSummary) : await readSummary(store, task);
      results[index] = map({ ...task, ...summary }, index);
    }
  }
  return results;
}

async function readSummary(store: Store, { digest }: TaskRef): Promise<TaskSummary> {
  // Reading the files is synchronous, and a worker's heartbeats must get a turn.
  await setImmediate();
  const parts = (name: string) => ['task.toml', 'instruction.md', 'steps'].includes(name);
  return summarizeTask(await listTaskFiles(store.path(taskRef(digest)), parts));
}

/** The result of a stage whose tasks all have folders. With its links, the stage's folder is a Harbor dataset. */
export function taskSet(tasks: TaskRef[]) {
  const links = Object.fromEntries(tasks.map(({ name, digest }) => [folderName(name), taskRef(digest)]));
  return { metrics: { tasks: tasks.length }, tasks, links };
}

/** Like `taskSet`, for tasks that may be packed. If many are, they stay so, and the stage's folder has no links. */
export async function gatherTasks(store: Store, tasks: TaskRef[]): Promise<ReturnType<typeof taskSet>> {
  const places = await packedTasks(store);
  const packed = tasks.filter(({ digest }) => places.has(digest));
  if (packed.length > FEW_TASKS) return { metrics: { tasks: tasks.length }, tasks, links: {} };
  await mapLimit(packed, FILES_AT_ONCE, ({ digest }) => taskFolder(store, digest));
  return taskSet(tasks);
}
