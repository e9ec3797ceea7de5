import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { FatalError } from '../errors.ts';
import { replaceFile } from '../replace-file.ts';
import { exists, type Ref, readJson, type Store, writeJson } from './store.ts';

/** Beside the writers' folders: on whose behalf the last claim was made. */
const OWNER = 'owner.json';

/** A stale writer can recreate its old folder, but never one with a higher number. */
const lastWriter = async (store: Store, ref: Ref): Promise<number> =>
  Math.max(...(await readdir(store.path(ref))).map((name) => Number(/^writer-(\d+)$/.exec(name)?.[1] ?? 0)));

/**
 * A folder with one writer. A new writer takes it over by renaming it, so every path that a stale
 * writer holds stops existing in one atomic step: the file system itself is the fence.
 */
export class Workspace {
  readonly #root: string;
  readonly #owner?: string;

  private constructor(root: string, owner?: string) {
    this.#root = root;
    this.#owner = owner;
  }

  /** `owner` is the same for all tries at the same work. */
  static async claim(store: Store, ref: Ref, owner: string = randomUUID()): Promise<Workspace> {
    await store.commit(ref, (folder) => mkdir(join(folder, 'writer-0', 'entries'), { recursive: true }));
    await replaceFile(store.path(ref, OWNER), (draft) => writeJson(draft, owner));
    const last = await lastWriter(store, ref);
    const root = store.path(ref, `writer-${last + 1}`);
    await rename(store.path(ref, `writer-${last}`), root);
    await rm(join(root, 'drafts'), { recursive: true, force: true });
    await mkdir(join(root, 'drafts'));
    return new Workspace(root, owner);
  }

  /** For a reader, which takes nothing over. Its paths hold until the next claim. */
  static async peek(store: Store, ref: Ref): Promise<Workspace> {
    return new Workspace(store.path(ref, `writer-${await lastWriter(store, ref)}`));
  }

  path(...name: string[]): string {
    return join(this.#root, 'entries', ...name);
  }

  list(): Promise<string[]> {
    return this.#fenced(() => readdir(this.path()));
  }

  /** Adds the folder that `fill` writes, whole or not at all. */
  add(name: string, fill: (folder: string) => Promise<unknown>): Promise<void> {
    const draft = this.draft();
    return this.#fenced(async () => {
      await mkdir(draft);
      await fill(draft);
      await rename(draft, this.path(name));
    });
  }

  remove(name: string): Promise<void> {
    const draft = this.draft();
    return this.#fenced(async () => {
      await rename(this.path(name), draft);
      await rm(draft, { recursive: true });
    });
  }

  /** A new path for a passing file. The next writer removes what is left there. */
  draft(): string {
    return join(this.#root, 'drafts', randomUUID());
  }

  async #fenced<T>(action: () => Promise<T>): Promise<T> {
    try {
      return await action();
    } catch (error) {
      // A reader has lost nothing, and may look again.
      if (!this.#owner || (await exists(this.path()))) throw error;
      // A frozen worker can wake and claim after the try that replaced it has. It is about to be cancelled.
      if ((await readJson(join(dirname(this.#root), OWNER))) === this.#owner)
        throw new Error('Another try at this training stage has taken it over.');
      throw new FatalError(
        'Another run has taken over this training stage. Run again when it ends, to reuse its result.',
      );
    }
  }
}
