import { createReadStream, createWriteStream } from 'node:fs';
import { createInterface } from 'node:readline';
import { pipeline } from 'node:stream/promises';

export const jsonLine = (value: unknown): string => `${JSON.stringify(value)}\n`;

/** Holds one value at a time, flushes the file, and returns how many lines it has. */
export async function writeJsonLines(
  path: string,
  values: Iterable<unknown> | AsyncIterable<unknown>,
): Promise<number> {
  let count = 0;
  async function* lines() {
    for await (const value of values) {
      count++;
      yield jsonLine(value);
    }
  }
  await pipeline(lines, createWriteStream(path, { flush: true }));
  return count;
}

/** For the files that `writeJsonLines` wrote. */
export async function* readJsonLines<T>(path: string): AsyncGenerator<T> {
  await using input = createReadStream(path);
  for await (const line of createInterface({ input })) yield JSON.parse(line);
}
