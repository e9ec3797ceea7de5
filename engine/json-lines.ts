import { createReadStream, createWriteStream } from 'node:fs';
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
  // Not readline: a reader that stops early leaves it with an error that nothing handles, which ends the process.
  let unfinished = '';
  for await (const chunk of createReadStream(path, 'utf8') as AsyncIterable<string>) {
    const lines = chunk.split('\n');
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? '';
    for (const line of lines) yield JSON.parse(line);
  }
  if (unfinished) yield JSON.parse(unfinished);
}
