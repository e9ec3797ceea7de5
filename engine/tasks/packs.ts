import { open, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { sum } from '../collections.ts';
import { keyOf } from '../hash.ts';
import { readJson, type Store, writeJson } from '../store/store.ts';
import { contentOf, type TaskFile } from './files.ts';
import type { TaskSummary } from './task.ts';

// A pack is one item that holds hundreds of small tasks, so that an import flushes three files for all of them:
// index.json has each task's digest and length, tasks.bin its files, and summaries.json its instruction and axes.
// A task in tasks.bin is a line of JSON that lists its files, and then their bytes, which need no escaping that way.

const PACKS = 'packs';
const PACK_BYTES = 16 * 1024 ** 2;

type Index = [digest: string, length: number][];

/** A file as it is listed: with `size` in place of its content. */
type Listed = TaskFile & { size?: number };

export interface Place {
  pack: string;
  position: number;
  offset: number;
  length: number;
}

export class PackWriter {
  readonly #store: Store;
  #tasks: { digest: string; parts: Buffer[]; length: number; summary: TaskSummary }[] = [];
  #bytes = 0;

  constructor(store: Store) {
    this.#store = store;
  }

  async add(digest: string, files: TaskFile[], summary: TaskSummary): Promise<void> {
    const contents: Buffer[] = [];
    const listed = files.map((file) => {
      if (!('executable' in file)) return file;
      const content = contentOf(file);
      contents.push(content);
      const { path, type, executable } = file;
      return { path, type, executable, digest: type === 'file' ? file.digest : undefined, size: content.length };
    });
    const parts = [Buffer.from(`${JSON.stringify(listed)}\n`), ...contents];
    const length = sum(parts.map((part) => part.length));
    this.#tasks.push({ digest, parts, length, summary });
    this.#bytes += length;
    if (this.#bytes >= PACK_BYTES) await this.flush();
  }

  /** Commits the tasks added since the last call. */
  async flush(): Promise<void> {
    const tasks = this.#tasks;
    [this.#tasks, this.#bytes] = [[], 0];
    const index: Index = tasks.map(({ digest, length }) => [digest, length]);
    const ref = `${PACKS}/${keyOf(index)}`;
    if (tasks.length === 0 || (await this.#store.has(ref))) return;
    await this.#store.commit(ref, (folder) =>
      Promise.all([
        writeJson(join(folder, 'index.json'), index),
        writeJson(
          join(folder, 'summaries.json'),
          tasks.map(({ summary }) => summary),
        ),
        writeFile(join(folder, 'tasks.bin'), Buffer.concat(tasks.flatMap(({ parts }) => parts)), { flush: true }),
      ]),
    );
  }
}

/** By store. A pack never changes, so its index is read once. */
const indexed = new Map<string, { packs: Set<string>; places: Map<string, Place> }>();

/** Where each packed task is, by its digest. */
export async function packedTasks(store: Store): Promise<ReadonlyMap<string, Place>> {
  const names = new Set(await store.list(PACKS));
  let known = indexed.get(store.root);
  // A worker can outlive its store.
  if (!known || [...known.packs].some((pack) => !names.has(pack))) known = { packs: new Set(), places: new Map() };
  indexed.set(store.root, known);
  const { packs, places } = known;
  await mapLimit(
    [...names].filter((pack) => !packs.has(pack)),
    FILES_AT_ONCE,
    async (pack) => {
      let offset = 0;
      for (const [position, [digest, length]] of (await store.read<Index>(PACKS, pack, 'index.json')).entries()) {
        places.set(digest, { pack, position, offset, length });
        offset += length;
      }
      packs.add(pack);
    },
  );
  return places;
}

export async function readPacked(store: Store, { pack, offset, length }: Place): Promise<TaskFile[]> {
  await using file = await open(store.path(PACKS, pack, 'tasks.bin'));
  const { buffer } = await file.read({ buffer: Buffer.alloc(length), position: offset });
  let end = buffer.indexOf('\n') + 1;
  const listed: Listed[] = JSON.parse(buffer.toString('utf8', 0, end));
  return listed.map(({ size = 0, ...each }) => {
    end += size;
    const content = buffer.subarray(end - size, end);
    if (each.type === 'text') return { ...each, text: content.toString() };
    return each.type === 'file' ? { ...each, source: content } : each;
  });
}

// Tasks that are asked for one by one, as pages do, tend to share a pack.
const lastSummaries = new LRUCache<string, TaskSummary[]>({
  max: 1,
  ignoreFetchAbort: true,
  fetchMethod: (path) => readJson(path),
});

/** In the order of `position`. */
export const readSummaries = (store: Store, pack: string): Promise<TaskSummary[]> =>
  lastSummaries.forceFetch(store.path(PACKS, pack, 'summaries.json'));
