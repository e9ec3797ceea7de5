import { decimal, percent } from '../engine/format.ts';
import type { AnalysisMetrics } from '../engine/stages/analyze.ts';
import { plain, table } from './output.ts';

/** The summary, turned so that corpora stand side by side. */
export function formatAnalysis({ summary }: AnalysisMetrics): string {
  const names = [...new Set(summary.flatMap(Object.keys))];
  const cell = (name: string, value: string | number | null | undefined) => {
    if (typeof value !== 'number') return value || '-';
    return name.startsWith('pass@') ? percent(value) : decimal(value);
  };
  const rows = names.map((name) => [name.replaceAll('_', ' '), ...summary.map((row) => cell(name, row[name]))]);
  return plain(
    table(
      rows.filter((row) => row.slice(1).some((text) => text !== '-')),
      1,
    ),
  );
}
