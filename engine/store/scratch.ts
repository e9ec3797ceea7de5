import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import type { Store } from './store.ts';

/** A folder on the store's disk, for the length of `use`. One that a killed worker leaves is swept with the drafts. */
export async function withScratch<T>(store: Store, use: (folder: string) => Promise<T>): Promise<T> {
  await mkdir(store.path('drafts'), { recursive: true });
  const folder = await mkdtemp(store.path('drafts', 'scratch-'));
  try {
    return await use(folder);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
