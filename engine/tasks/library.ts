import { LRUCache } from 'lru-cache';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { itemRef, type Ref, type Store } from '../store/store.ts';
import { defineTask, summarizeTask } from './define.ts';
import { digestFiles, listTaskFiles, type TaskFile, writeTaskFiles } from './files.ts';
import type { Task, TaskDefinition, TaskRef, TaskSummary } from './task.ts';

export const taskRef = (digest: string): Ref => itemRef('tasks', digest);

/** Stores a task under the digest of its content, and returns that. */
export async function saveTask(store: Store, files: TaskFile[]): Promise<string> {
  const digest = digestFiles(files);
  await store.commit(taskRef(digest), (folder) => writeTaskFiles(folder, files));
  return digest;
}

// The attempts at a task come close together, and a stored task never changes.
const definitions = new LRUCache<string, TaskDefinition>({
  max: 1024,
  ignoreFetchAbort: true,
  fetchMethod: async (folder) => defineTask(await listTaskFiles(folder)),
});

export async function loadTask(store: Store, { name, digest }: TaskRef): Promise<Task> {
  const folder = store.path(taskRef(digest));
  return { ...(await definitions.forceFetch(folder)), name, digest, folder };
}

/** The result of a stage that gives tasks. With its links, the stage's folder is a Harbor dataset. */
export function taskSet(tasks: TaskRef[]) {
  const links = Object.fromEntries(
    tasks.map(({ name, digest }) => [encodeURIComponent(name).replace(/^\.|\.json$/g, '_'), taskRef(digest)]),
  );
  return { metrics: { tasks: tasks.length }, tasks, links };
}

export const gatherTasks = async (_store: Store, tasks: TaskRef[]) => taskSet(tasks);

export const taskFiles = (store: Store, { digest }: TaskRef): Promise<TaskFile[]> =>
  listTaskFiles(store.path(taskRef(digest)));

/** The results are in the order of `tasks`, and the calls in any order. Only the results stay in memory. */
export function mapTasks<T extends TaskRef, R>(
  store: Store,
  tasks: T[],
  map: (task: T & TaskSummary, index: number) => R,
): Promise<R[]> {
  return mapLimit([...tasks.entries()], FILES_AT_ONCE, async ([index, task]) =>
    map({ ...task, ...summarizeTask(await taskFiles(store, task)) }, index),
  );
}
