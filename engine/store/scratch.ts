import { mkdir, mkdtemp, rm, utimes } from 'node:fs/promises';
import { ABANDONED_AFTER_MS, type Store } from './store.ts';

/** A folder on the store's disk, until it is disposed of. One that a killed worker leaves is swept with the drafts. */
export async function openScratch(store: Store): Promise<{ folder: string } & AsyncDisposable> {
  await mkdir(store.path('drafts'), { recursive: true });
  const folder = await mkdtemp(store.path('drafts', 'scratch-'));
  // It may be in use for days, and the sweep goes by its time.
  const touch = () => utimes(folder, new Date(), new Date()).catch(() => {});
  const touches = setInterval(touch, ABANDONED_AFTER_MS / 24).unref();
  return {
    folder,
    async [Symbol.asyncDispose]() {
      clearInterval(touches);
      await rm(folder, { recursive: true, force: true });
    },
  };
}

export async function withScratch<T>(store: Store, use: (folder: string) => Promise<T>): Promise<T> {
  await using scratch = await openScratch(store);
  return await use(scratch.folder);
}
