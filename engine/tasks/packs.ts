import { open, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { ignoring } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { type Store, writeJson } from '../store/store.ts';
import { contentOf, type TaskFile } from './files.ts';
import type { TaskSummary } from './task.ts';

// A pack is one item that holds hundreds of small tasks, so that an import flushes three files for all of them:
// index.json has each task's digest and length, tasks.jsonl its files, and summaries.json its instruction and axes.

const PACKS = 'packs';
const PACK_BYTES = 16 * 1024 ** 2;

type Index = [digest: string, length: number][];

export interface Place {
  pack: string;
  position: number;
  offset: number;
  length: number;
}

export class PackWriter {
  readonly #store: Store;
  #tasks: { digest: string; line: Buffer; summary: TaskSummary }[] = [];
  #bytes = 0;

  constructor(store: Store) {
    this.#store = store;
  }

  async add(digest: string, files: TaskFile[], summary: TaskSummary): Promise<void> {
    const plain = files.map((file) =>
      file.type === 'file' ? { ...file, source: contentOf(file).toString('base64') } : file,
    );
    const line = Buffer.from(`${JSON.stringify(plain)}\n`);
    this.#tasks.push({ digest, line, summary });
    this.#bytes += line.length;
    if (this.#bytes >= PACK_BYTES) await this.flush();
  }

  /** Commits the tasks added since the last call. */
  async flush(): Promise<void> {
    const tasks = this.#tasks;
    [this.#tasks, this.#bytes] = [[], 0];
    const index: Index = tasks.map(({ digest, line }) => [digest, line.length]);
    const ref = `${PACKS}/${keyOf(index)}`;
    if (tasks.length === 0 || (await this.#store.has(ref))) return;
    await this.#store.commit(ref, (folder) =>
      Promise.all([
        writeJson(join(folder, 'index.json'), index),
        writeJson(
          join(folder, 'summaries.json'),
          tasks.map(({ summary }) => summary),
        ),
        writeFile(join(folder, 'tasks.jsonl'), Buffer.concat(tasks.map(({ line }) => line)), { flush: true }),
      ]),
    );
  }
}

/** By store. A pack never changes, so its index is read once. */
const indexed = new Map<string, { packs: Set<string>; places: Map<string, Place> }>();

/** Where each packed task is, by its digest. */
export async function packedTasks(store: Store): Promise<ReadonlyMap<string, Place>> {
  const names = new Set((await readdir(store.path(PACKS)).catch(ignoring('ENOENT'))) ?? []);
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
  await using file = await open(store.path(PACKS, pack, 'tasks.jsonl'));
  const { buffer } = await file.read({ buffer: Buffer.alloc(length), position: offset });
  const plain: TaskFile[] = JSON.parse(buffer.toString());
  return plain.map((each) =>
    each.type === 'file' ? { ...each, source: Buffer.from(String(each.source), 'base64') } : each,
  );
}

/** In the order of `position`. */
export const readSummaries = (store: Store, pack: string): Promise<TaskSummary[]> =>
  store.read(PACKS, pack, 'summaries.json');
