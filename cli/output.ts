import { stripVTControlCharacters } from 'node:util';
import { shellQuote } from '../engine/text.ts';

export { decimal, duration, percent } from '../engine/format.ts';

export const print = (text: string): void => void process.stdout.write(`${text}\n`);

export const printJson = (value: unknown): void => print(JSON.stringify(value, null, 2));

/** Text from tasks and servers must not steer the terminal. */
export const plain = (text: string): string => stripVTControlCharacters(text).replace(/[^\P{Cc}\n\t]/gu, '');

/** A `tmax` command, to paste into a shell. */
export const commandLine = (words: string[]): string =>
  ['tmax', ...words.map((word) => (/^[\w./=@+:,-]+$/.test(word) ? word : shellQuote(word)))].join(' ');

/** Columns after the first `textColumns` are aligned on the right. */
export function table(rows: string[][], textColumns = Number.POSITIVE_INFINITY): string {
  const width = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0));
  const pad = (cell: string, column: number) =>
    column < textColumns ? cell.padEnd(width(column)) : cell.padStart(width(column));
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}
