import { createReadStream } from 'node:fs';
import { readFile, stat } from 'node:fs/promises';
import { pipeline, type Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { messageOf, UsageError } from '../../errors.ts';
import { decodeText } from '../../text.ts';
import { COLUMNS, type Demonstration, type Facts, readRow } from './rows.ts';

const MAX_LINE_BYTES = 256 * 1024 ** 2;
const NEWLINE = 0x0a;

type Rows = AsyncGenerator<[place: string, read: () => unknown]>;

/** A file's rows in one form, one at a time. A faulty row throws, with its place in the file called `name`. */
export async function* demonstrationsIn(path: string, name: string): AsyncGenerator<[Demonstration, Facts]> {
  for await (const [place, read] of rowsOf(path, name)) {
    try {
      yield readRow(read());
    } catch (error) {
      if (!(error instanceof UsageError || error instanceof SyntaxError)) throw error;
      throw new UsageError(`${name}, ${place}: ${error instanceof SyntaxError ? 'is not JSON: ' : ''}${error.message}`);
    }
  }
}

async function* rowsOf(path: string, name: string): Rows {
  if (/\.parquet$/i.test(path)) {
    yield* numbered((await import('../../hub/parquet.ts')).parquetRows(path, COLUMNS));
  } else if (/\.jsonl?$/i.test(path) && (await isJsonList(path))) {
    if ((await stat(path)).size > MAX_LINE_BYTES)
      throw new UsageError(`${name} is a JSON list larger than the limit of 256 MiB; save it with a row on each line`);
    yield* numbered(parseList(decodeText(await readFile(path), name), name));
  } else if (/\.jsonl?(\.gz)?$/i.test(path)) {
    let number = 0;
    for await (const line of linesOf(path, name)) {
      const text = decodeText(line, `${name}, line ${++number},`);
      if (text.trim()) yield [`line ${number}`, () => JSON.parse(text)];
    }
  } else {
    throw new UsageError(`${name} is not a .jsonl, .jsonl.gz, .json or .parquet file`);
  }
}

async function* numbered(rows: Iterable<unknown> | AsyncIterable<unknown>): Rows {
  let number = 0;
  for await (const row of rows) yield [`row ${++number}`, () => row];
}

/** Hugging Face's `to_json` writes a row on each line, whatever the file is called. */
async function isJsonList(path: string): Promise<boolean> {
  for await (const start of createReadStream(path, { encoding: 'utf8', end: 1023 })) return /^\s*\[/.test(start);
  return false;
}

function parseList(text: string, name: string): unknown[] {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new UsageError(`${name} is not JSON: ${messageOf(error)}`);
  }
}

/** Not `readline`, which has no limit on a line and replaces bytes that are not UTF-8. */
async function* linesOf(path: string, name: string): AsyncGenerator<Buffer> {
  const file = createReadStream(path);
  const input: Readable = /\.gz$/i.test(path) ? pipeline(file, createGunzip(), () => {}) : file;
  let pieces: Buffer[] = [];
  let size = 0;
  try {
    for await (let chunk of input as AsyncIterable<Buffer>) {
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE)) {
        yield Buffer.concat([...pieces, chunk.subarray(0, end)]);
        [pieces, size, chunk] = [[], 0, chunk.subarray(end + 1)];
      }
      pieces.push(chunk);
      size += chunk.length;
      if (size > MAX_LINE_BYTES) throw new UsageError(`${name} has a line longer than the limit of 256 MiB`);
    }
  } catch (error) {
    const isGzipFault = (error as NodeJS.ErrnoException).code?.startsWith('Z_');
    throw isGzipFault ? new UsageError(`${name} cannot be read as gzip: ${messageOf(error)}`) : error;
  }
  if (size > 0) yield Buffer.concat(pieces);
}
