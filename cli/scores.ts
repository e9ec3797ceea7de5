import type { Metrics } from '../engine/report/metrics.ts';
import type { StageResult } from '../engine/runs/results.ts';
import type { Scores } from '../engine/stages/evaluate.ts';
import { decimal, percent, table } from './output.ts';

interface Row extends Metrics {
  labels: string[];
  trained_on?: number;
}

/** A stage's metrics, for people. */
export function formatMetrics({ uses, metrics }: Pick<StageResult, 'uses' | 'metrics'>): string {
  if (uses === 'solve') return scoreTable([], [{ ...(metrics as Metrics), labels: [] }]);
  if (uses === 'evaluate') {
    const rows = Object.entries(metrics as Scores).flatMap(([model, suites]) =>
      Object.entries(suites).map(([suite, scores]) => ({ ...scores, labels: [model, suite] })),
    );
    return scoreTable(['model', 'suite'], rows);
  }
  return Object.entries(metrics)
    .map(([name, value]) => `${name.replaceAll('_', ' ')} ${decimal(value)}`)
    .join(', ');
}

function scoreTable(labels: string[], rows: Row[]): string {
  const ks = [...new Set([1, ...rows.map(({ pass_at_k }) => Object.keys(pass_at_k).length || 1)])].sort(
    (a, b) => a - b,
  );
  const header = [...labels, 'tasks', 'episodes', 'mean reward', ...ks.map((k) => `pass@${k}`), 'ungraded', 'lost'];
  const cells = rows.map((row) => [
    ...row.labels,
    ...[row.tasks, row.episodes, row.mean_reward?.toFixed(3) ?? '-'].map(String),
    ...ks.map((k) => percent(row.pass_at_k[k])),
    ...[row.ungraded, row.lost].map(String),
  ]);
  const remarks = rows.flatMap(({ labels, causes, trained_on }) => {
    const parts = Object.entries(causes).map(([cause, count]) => `${count} ${cause}`);
    if (trained_on) parts.push(`trained on ${trained_on} of these tasks`);
    return parts.length > 0 ? [[labels.join(' on '), parts.join(', ')].filter(Boolean).join(': ')] : [];
  });
  return [table([header, ...cells], labels.length), ...remarks].join('\n');
}
