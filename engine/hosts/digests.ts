import { stat } from 'node:fs/promises';
import { digestFile, keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';
import { Store } from '../store/store.ts';

/** Weights and datasets take minutes to read, so a file's digest is remembered for as long as it is untouched. */
export async function rememberedDigest(path: string): Promise<string> {
  const memory = new Store(cachePath('digests'));
  const { dev, ino, size, mtimeMs, ctimeMs } = await stat(path);
  const ref = keyOf([dev, ino, size, mtimeMs, ctimeMs]);
  if (!(await memory.has(ref))) await memory.commitJson(ref, await digestFile(path));
  return memory.read(ref);
}
