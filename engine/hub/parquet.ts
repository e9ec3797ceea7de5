import { basename } from 'node:path';
import { brotliDecompressSync, gunzipSync } from 'node:zlib';
import {
  asyncBufferFromFile,
  type Compressors,
  parquetMetadataAsync,
  parquetReadObjects,
  parquetSchema,
} from 'hyparquet';
import { compressors } from 'hyparquet-compressors';
import { messageOf, UsageError } from '../errors.ts';

const MAX_GROUP_BYTES = 2 * 1024 ** 3;
const MAX_GROUP_ROWS = 10_000_000;
const TOO_LARGE = 'a row group is larger than the limit of 2 GiB or 10 million rows';

/** A file's rows, with one row group in memory at a time. Of `columns`, those that the file lacks are left out. */
export async function* parquetRows(path: string, columns?: string[]): AsyncGenerator<Record<string, unknown>> {
  const unreadable = (error: unknown) => {
    throw new UsageError(`${basename(path)} cannot be read as Parquet: ${messageOf(error)}`);
  };
  const file = await asyncBufferFromFile(path);
  const metadata = await parquetMetadataAsync(file).catch(unreadable);
  const present = parquetSchema(metadata).children.map(({ element }) => element.name);
  const wanted = columns?.filter((column) => present.includes(column));
  let rowStart = 0;
  for (const { num_rows, total_byte_size } of metadata.row_groups) {
    if (num_rows > MAX_GROUP_ROWS || total_byte_size > MAX_GROUP_BYTES) unreadable(TOO_LARGE);
    const rowEnd = rowStart + Number(num_rows);
    // Without `utf8: false`, binary columns would be decoded as text too.
    const options = { file, metadata, rowStart, rowEnd, utf8: false, compressors: boundedCompressors() };
    yield* await parquetReadObjects({ ...options, columns: wanted }).catch(unreadable);
    rowStart = rowEnd;
  }
}

/** The footer's sizes are the file's own claim, so the pages are counted too. */
function boundedCompressors(): Compressors {
  let total = 0;
  const codecs: Compressors = {
    ...compressors,
    GZIP: (input, length) => gunzipSync(input, { maxOutputLength: length || 1 }),
    BROTLI: (input, length) => brotliDecompressSync(input, { maxOutputLength: length || 1 }),
  };
  const counted = Object.entries(codecs).map(([codec, expand]) => [
    codec,
    (input: Uint8Array, length: number) => {
      total += length;
      if (total > MAX_GROUP_BYTES) throw new Error(TOO_LARGE);
      return expand(input, length);
    },
  ]);
  return Object.fromEntries(counted);
}
