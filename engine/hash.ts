import { createHash, hash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { stringify } from 'safe-stable-stringify';

/** A 128-bit key for plain data. The order of an object's keys does not matter. */
export const keyOf = (value: object): string => hash('sha256', stringify(value)).slice(0, 32);

export async function digestFile(path: string): Promise<string> {
  const digest = createHash('sha256');
  for await (const chunk of createReadStream(path)) digest.update(chunk);
  return digest.digest('hex');
}
