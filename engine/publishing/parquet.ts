import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { fileWriter, parquetWriteRows } from 'hyparquet-writer';
import { range } from '../collections.ts';

/** A list is written as `[type]`, and a struct as its fields. Every value may be null. */
export type ColumnType = 'text' | 'number' | 'integer' | 'boolean' | [ColumnType] | Columns;
export interface Columns {
  [name: string]: ColumnType;
}

type Schema = NonNullable<Parameters<typeof parquetWriteRows>[0]['schema']>;

export const DATA_FOLDER = 'data';
const ITEMS_PER_FILE = 10_000;
/** Rows can be long, and readers hold a whole group in memory. */
const ROWS_PER_GROUP = 100;

const LEAVES = {
  text: { type: 'BYTE_ARRAY', converted_type: 'UTF8' },
  number: { type: 'DOUBLE' },
  integer: { type: 'INT32' },
  boolean: { type: 'BOOLEAN' },
} as const;

function schemaOf(name: string, type: ColumnType): Schema {
  const optional = { name, repetition_type: 'OPTIONAL' } as const;
  if (typeof type === 'string') return [{ ...optional, ...LEAVES[type] }];
  if (Array.isArray(type)) {
    const list = { name: 'list', repetition_type: 'REPEATED', num_children: 1 } as const;
    return [{ ...optional, converted_type: 'LIST', num_children: 1 }, list, ...schemaOf('element', type[0])];
  }
  const fields = Object.entries(type);
  return [{ ...optional, num_children: fields.length }, ...fields.flatMap((field) => schemaOf(...field))];
}

/** Writes the rows of each item, as the `train` split of a Hub dataset in `root`. */
export async function writeSplit<T>(
  root: string,
  type: Columns,
  items: T[],
  rowsOf: (item: T) => Promise<object[]>,
): Promise<void> {
  await mkdir(join(root, DATA_FOLDER));
  const columns = Object.keys(type).map((name) => ({ name }));
  const schema = [{ name: 'root', num_children: columns.length }, ...schemaOf('', type).slice(1)];
  const count = Math.ceil(items.length / ITEMS_PER_FILE);
  for (const shard of range(count)) {
    async function* rows() {
      for (const item of items.slice(shard * ITEMS_PER_FILE, (shard + 1) * ITEMS_PER_FILE)) yield* await rowsOf(item);
    }
    const name = `train-${[shard, count].map((number) => String(number).padStart(5, '0')).join('-of-')}.parquet`;
    const writer = fileWriter(join(root, DATA_FOLDER, name));
    await parquetWriteRows({ writer, rows: rows(), columns, schema, rowGroupSize: ROWS_PER_GROUP, statistics: false });
  }
}
