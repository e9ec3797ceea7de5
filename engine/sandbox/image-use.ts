import { mkdir, rm, stat, writeFile } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import { ignoring } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';

// An engine does not record when an image was last used, so each use touches a file that all workers of a host share.

export const NOTED_EVERY_MS = 60_000;

const noted = new LRUCache<string, true>({ max: 4096, ttl: NOTED_EVERY_MS });
export const markOf = (image: string) => cachePath('image-use', keyOf([image]));

/** It never rejects: an image with no mark is only never evicted. */
export async function noteUse(image: string): Promise<void> {
  if (noted.has(image)) return;
  noted.set(image, true);
  await mkdir(cachePath('image-use'), { recursive: true })
    .then(() => writeFile(markOf(image), image))
    .catch(() => {});
}

/** Undefined for an image that no sandbox has started from. */
export const lastUse = async (image: string): Promise<number | undefined> =>
  (await stat(markOf(image)).catch(ignoring('ENOENT')))?.mtimeMs;

export const forgetUse = (image: string): Promise<void> => rm(markOf(image), { force: true });
