import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { crc32 } from 'node:zlib';
import { mapLimit } from '../async.ts';
import { range } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { packagePath } from '../paths.ts';
import { Faults } from '../recipe/faults.ts';
import type { Store } from '../store/store.ts';
import { batchJobs, type FoundTask } from './batches.ts';
import type { TaskFolder } from './discover.ts';

const MEAN_BATCH = 256;
/** With fewer tasks, starting the threads takes longer than they save. */
const TASKS_FOR_THREADS = 2000;
const MAX_CORES = 4;
/** Much of a very large corpus is not in the page cache. More threads than cores then wait for the disk side by side. */
const TASKS_FOR_EXTRA_THREAD = 30_000;
const MAX_THREADS = 8;

type Jobs = typeof batchJobs;

interface Intake {
  /** Without one, the tasks are only checked. */
  store?: Store;
  signal?: AbortSignal;
}

/** Stands for the tasks' files as they are now, by their sizes and times. */
export const stampTasks = async (folders: TaskFolder[]): Promise<string> => keyOf(await inBatches('stamp', folders));

/** Reads each task once, and stamps what it read. Every faulty one is reported, under its `label`. */
export async function readTasks(
  folders: TaskFolder[],
  label: (task: TaskFolder) => string,
  intake?: Intake,
): Promise<{ found: FoundTask[]; stamp: string }> {
  const batches = await inBatches('read', folders, intake);
  const results = batches.flatMap(({ results }) => results);
  const faults = folders.flatMap((task, at) =>
    typeof results[at] === 'string' ? [`${label(task)}: ${results[at]}`] : [],
  );
  if (faults.length === 0)
    return { found: withUniqueNames(results as FoundTask[], folders), stamp: keyOf(batches.map(({ stamp }) => stamp)) };
  const others = folders.length - faults.length;
  const wayOut = others > 0 ? [`To go on with the other ${others}, name these under exclude.`] : [];
  throw new Faults([...faults.sort(), ...wayOut]);
}

async function inBatches<Job extends keyof Jobs>(job: Job, folders: TaskFolder[], { store, signal }: Intake = {}) {
  type Result = Awaited<ReturnType<Jobs[Job]>>;
  const storeRoot = store?.root;
  const threads = range(threadsFor(folders.length) - 1).map(() => startThread(job, storeRoot));
  // Each has a second batch in hand, since this thread, which hands them out, is busy with one of its own.
  const idle = [...threads, ...threads];
  try {
    return await mapLimit([...batchesOf(folders).entries()], idle.length + 1, async ([id, batch]): Promise<Result> => {
      signal?.throwIfAborted();
      const thread = idle.pop();
      // The pause lets in the other threads' replies.
      if (!thread) return (await batchJobs[job](batch, storeRoot).finally(setImmediate)) as Result;
      thread.postMessage({ id, batch });
      const [result] = await once(thread, `result ${id}`, { signal });
      idle.push(thread);
      return result;
    });
  } finally {
    await Promise.all(threads.map((thread) => thread.terminate()));
  }
}

/** Counts this thread, which has the code loaded already. */
function threadsFor(tasks: number): number {
  if (tasks < TASKS_FOR_THREADS) return 1;
  const extra = Math.floor(tasks / TASKS_FOR_EXTRA_THREAD);
  return Math.min(Math.min(availableParallelism(), MAX_CORES) + extra, MAX_THREADS);
}

function startThread(job: keyof Jobs, storeRoot: string | undefined): Worker {
  const thread = new Worker(packagePath('dist/engine/tasks/batch-thread.js'), { workerData: { job, storeRoot } });
  return thread.on('message', ({ id, result }) => thread.emit(`result ${id}`, result));
}

/** Names decide where batches end, so that adding a task to a corpus changes one pack and not all that follow. */
function batchesOf(folders: TaskFolder[]): TaskFolder[][] {
  const batches: TaskFolder[][] = [[]];
  for (const task of folders) {
    const size = batches.at(-1)?.push(task) ?? 0;
    if (crc32(task.name) % MEAN_BATCH === 0 || size === 4 * MEAN_BATCH) batches.push([]);
  }
  return batches;
}

/** A copied task often keeps the name in its task.toml. Scores are by name, so such tasks go by their folders' names. */
function withUniqueNames(tasks: FoundTask[], folders: TaskFolder[]): FoundTask[] {
  const uses = new Map<string, number>();
  for (const { name } of tasks) uses.set(name, (uses.get(name) ?? 0) + 1);
  const named = tasks.map((task, index) =>
    uses.get(task.name) === 1 ? task : { ...task, name: folders[index]?.name ?? '' },
  );
  const seen = new Set<string>();
  const twin = named.find(({ name }) => seen.size === seen.add(name).size);
  if (twin) throw new UsageError(`two tasks have the name "${twin.name}"`);
  return named;
}
