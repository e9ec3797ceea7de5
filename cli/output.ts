import { stripVTControlCharacters } from 'node:util';
import { shellQuote } from '../engine/text.ts';

export const print = (text: string): void => void process.stdout.write(`${text}\n`);

export const printJson = (value: unknown): void => print(JSON.stringify(value, null, 2));

/** Text from tasks and servers must not steer the terminal. */
export const plain = (text: string): string => stripVTControlCharacters(text).replace(/[^\P{Cc}\n\t]/gu, '');

/** A `tmax` command, to paste into a shell. */
export const commandLine = (words: string[]): string =>
  ['tmax', ...words.map((word) => (/^[\w./=@+:,-]+$/.test(word) ? word : shellQuote(word)))].join(' ');

/** Columns after the first `textColumns` are aligned on the right. */
export function table(rows: string[][], textColumns = Number.POSITIVE_INFINITY): string {
  const widths: number[] = [];
  for (const row of rows)
    for (const [column, { length }] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, length);
  const pad = (cell: string, column: number) =>
    column < textColumns ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}
