import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs';
import { access, link, mkdir, readdir, rename, rm, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { groupBy } from '../collections.ts';
import { ignoring, UsageError } from '../errors.ts';

const FORMAT = 1;
/** With this many items to look for in one folder, listing it is quicker than asking for each. */
const ITEMS_FOR_LISTING = 16;
export const ABANDONED_AFTER_MS = 24 * 3600 * 1000;

/** A path inside the store. It is relative, so it holds on every host, wherever the store is mounted. */
export type Ref = string;

/** Spreads the items of one kind over 256 folders. */
export const itemRef = (kind: string, key: string): Ref => `${kind}/${key.slice(0, 2)}/${key}`;

/** Flushed, so that a committed item is whole after a power cut. */
export const writeJson = (path: string, value: unknown): Promise<void> =>
  writeFile(path, `${JSON.stringify(value)}\n`, { flush: true });

// Half the cost of the one in fs/promises, which counts when a stage gathers 128,000 small files.
const readText = promisify(readFile);

export const readJson = async <T>(path: string): Promise<T> => JSON.parse(await readText(path, 'utf8'));

export const exists = (path: string): Promise<boolean> =>
  access(path).then(
    () => true,
    (error) => ignoring('ENOENT', 'ENOTDIR')(error) ?? false,
  );

/** The names in a folder, which need not exist. */
export const namesIn = async (folder: string): Promise<string[]> =>
  (await readdir(folder).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? [];

/** A directory of immutable items. An item appears whole or not at all, and the first commit wins. */
export class Store {
  readonly root: string;

  constructor(root = process.env.TMAX_HOME || '.tmax') {
    this.root = resolve(root);
  }

  /** Creates the store if need be, and returns its id. */
  async open(): Promise<string> {
    const id = await this.id();
    if (!id) {
      await this.commitJson('store.json', { format: FORMAT, id: randomUUID() });
      return this.open();
    }
    await this.#sweep();
    return id;
  }

  /** Undefined while there is no store. */
  async id(): Promise<string | undefined> {
    const header = await this.find<{ format: number; id: string }>('store.json');
    if (header && header.format !== FORMAT) {
      throw new UsageError(
        `The store at ${this.root} has format ${header.format}, and this tmax reads ${FORMAT}. Upgrade tmax.`,
      );
    }
    return header?.id;
  }

  path(...ref: Ref[]): string {
    return join(this.root, ...ref);
  }

  has(ref: Ref): Promise<boolean> {
    return exists(this.path(ref));
  }

  /** Those of `refs` that are in the store. */
  async present(refs: Ref[]): Promise<Set<Ref>> {
    const found = new Set<Ref>();
    const groups = [...groupBy(refs, dirname)];
    const many = groups.filter(([, members]) => members.length >= ITEMS_FOR_LISTING);
    const few = groups.flatMap(([, members]) => (members.length < ITEMS_FOR_LISTING ? members : []));
    await mapLimit(many, FILES_AT_ONCE, async ([folder, members]) => {
      const names = new Set(await this.list(folder));
      for (const ref of members) if (names.has(basename(ref))) found.add(ref);
    });
    await mapLimit(few, FILES_AT_ONCE, async (ref) => (await this.has(ref)) && found.add(ref));
    return found;
  }

  list(...ref: Ref[]): Promise<string[]> {
    return namesIn(this.path(...ref));
  }

  read<T>(...ref: Ref[]): Promise<T> {
    return readJson(this.path(...ref));
  }

  find<T>(...ref: Ref[]): Promise<T | undefined> {
    return this.read<T>(...ref).catch(ignoring('ENOENT'));
  }

  /** Commits the folder that `fill` writes, unless the item is there already. */
  commit(ref: Ref, fill: (folder: string) => Promise<unknown>): Promise<void> {
    return this.#publish(ref, rename, async (draft) => {
      await mkdir(draft);
      await fill(draft);
    });
  }

  /** Commits one file, unless it is there already. */
  commitJson(ref: Ref, value: unknown): Promise<void> {
    return this.#publish(ref, link, (draft) => writeJson(draft, value));
  }

  /** Takes an item out whole, so that nobody finds half of it. */
  async remove(ref: Ref): Promise<void> {
    const draft = this.path('drafts', randomUUID());
    await mkdir(dirname(draft), { recursive: true });
    await rename(this.path(ref), draft).catch(ignoring('ENOENT'));
    await rm(draft, { recursive: true, force: true });
  }

  /** `place` must refuse to replace: `rename` does so for a folder with content, and `link` for a file. */
  async #publish(ref: Ref, place: typeof rename, write: (draft: string) => Promise<void>): Promise<void> {
    const draft = this.path('drafts', randomUUID());
    await Promise.all([draft, this.path(ref)].map((path) => mkdir(dirname(path), { recursive: true })));
    try {
      await write(draft);
      await place(draft, this.path(ref)).catch(ignoring('ENOTEMPTY', 'EEXIST'));
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
  }

  /** Removes the drafts that killed writers left. */
  async #sweep(): Promise<void> {
    for (const name of await this.list('drafts')) {
      const draft = this.path('drafts', name);
      const modified = (await stat(draft).catch(ignoring('ENOENT')))?.mtimeMs ?? Date.now();
      if (Date.now() - modified > ABANDONED_AFTER_MS) await rm(draft, { recursive: true, force: true });
    }
  }
}
