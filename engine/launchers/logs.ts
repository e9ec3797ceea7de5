import { open, stat } from 'node:fs/promises';
import { ignoring } from '../errors.ts';

/** The end of a log, which may be huge or missing. */
export async function lastWords(path: string, bytes = 1000, start = 0): Promise<string> {
  await using file = await open(path).catch(ignoring('ENOENT'));
  if (!file) return '';
  const position = Math.max(start, (await file.stat()).size - bytes);
  const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(bytes), position });
  return buffer.toString('utf8', 0, bytesRead).trim();
}

/** Tries append to the same log. This gives a `lastWords` that sees only what is written from now on. */
export async function wordsFromNow(path: string): Promise<(bytes: number) => Promise<string>> {
  const start = (await stat(path).catch(ignoring('ENOENT')))?.size ?? 0;
  return (bytes) => lastWords(path, bytes, start);
}
