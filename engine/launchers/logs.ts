import { open } from 'node:fs/promises';
import { ignoring } from '../errors.ts';

/** The end of a log, which may be huge or missing. */
export async function lastWords(path: string, bytes = 1000): Promise<string> {
  await using file = await open(path).catch(ignoring('ENOENT'));
  if (!file) return '';
  const position = Math.max(0, (await file.stat()).size - bytes);
  const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(bytes), position });
  return buffer.toString('utf8', 0, bytesRead).trim();
}
