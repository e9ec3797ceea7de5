import { stringify } from 'csv-stringify/sync';

export type Row = Record<string, string | number | null | undefined>;

/** Text is always quoted, and one that a spreadsheet would run as a formula gets a leading apostrophe. */
export function toCsv(rows: Row[], columns = [...new Set(rows.flatMap(Object.keys))]): string {
  const records = [columns, ...rows.map((row) => columns.map((column) => row[column]))];
  return stringify(records, { quoted_string: true, escape_formulas: true });
}
