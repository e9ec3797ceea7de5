import { groupBy, mean } from '../engine/collections.ts';
import { decimal, percent } from '../engine/format.ts';
import { counts, dollars, fixed, signed } from '../engine/report/figures.ts';
import type { Metrics } from '../engine/report/metrics.ts';
import { flatScores, type Scores, type SuiteMetrics } from '../engine/report/result.ts';
import { seedGroups, standardDeviation } from '../engine/report/seeds.ts';
import type { StageResult } from '../engine/runs/results.ts';
import type { AnalysisMetrics } from '../engine/stages/analyze.ts';
import { formatAnalysis } from './analysis.ts';
import { plain, table } from './output.ts';

/** What `tmax report` can add to a result's metrics. */
export interface Details extends Pick<SuiteMetrics, 'against'> {
  without_verdict?: { task: string; dir: string; cause: string; detail: string }[];
  by_task?: Record<string, Omit<Metrics, 'tasks' | 'standard_error'> & { difference?: number }>;
}

interface Row {
  model?: string;
  suite?: string;
  metrics: SuiteMetrics & Details;
}

const MAX_EVIDENCE_LINES = 10;

/** A stage's metrics, for people. */
export function formatMetrics({ uses, metrics }: Pick<StageResult, 'uses' | 'metrics'>): string {
  if (uses === 'analyze') return formatAnalysis(metrics as AnalysisMetrics);
  if (uses === 'solve') return formatScores([{ metrics: metrics as Metrics }], false);
  if (uses === 'evaluate') return formatScores(flatScores(metrics as Scores), true);
  return Object.entries(metrics)
    .map(([name, value]) => `${name.replaceAll('_', ' ')} ${typeof value === 'number' ? decimal(value) : value}`)
    .join(', ');
}

/** For each stage that ran with several seeds, the mean and the standard deviation of its metrics. */
export function formatSweeps(stages: Record<string, StageResult>): string[] {
  const finished = Object.entries(stages).filter(([, { dir }]) => dir !== null);
  return [...seedGroups(finished, ([name]) => name)].flatMap(([name, variants]) => {
    const figures = variants.flatMap(([, stage]) => figuresOf(stage));
    const lines = [...groupBy(figures, ([figure]) => figure)].map(([figure, entries]) => {
      const values = entries.map(([, value]) => value);
      return `\n  ${figure} ${withSpread(decimal, mean(values), standardDeviation(values))}`;
    });
    return variants.length > 1
      ? [`${name}: mean ± standard deviation over ${variants.length} seeds${lines.join('')}`]
      : [];
  });
}

function figuresOf({ uses, metrics }: StageResult): [string, number][] {
  const scores = (prefix: string, { mean_reward, pass_at_k }: Metrics) => [
    [`${prefix}mean reward`, mean_reward],
    [`${prefix}pass@1`, pass_at_k[1]],
  ];
  const figures =
    uses === 'solve'
      ? scores('', metrics as Metrics)
      : uses === 'evaluate'
        ? flatScores(metrics as Scores).flatMap((row) => scores(`${row.model} on ${row.suite}: `, row.metrics))
        : Object.entries(metrics).map(([name, value]) => [name.replaceAll('_', ' '), value]);
  return figures.filter((figure): figure is [string, number] => typeof figure[1] === 'number');
}

const withSpread = <T>(format: (value: NoInfer<T> | number) => string, value: T, spread: number | null | undefined) =>
  typeof spread === 'number' ? `${format(value)} ± ${format(spread)}` : format(value);

export function formatScores(all: Row[], isNamed: boolean): string {
  // A mean over one seed would repeat its row.
  const rows = all.length > 1 ? all.filter(({ metrics }) => metrics.seeds?.variants.length !== 1) : all;
  const remarks = rows.flatMap(({ model, suite, metrics }) => {
    const lines = remarksOn(metrics);
    if (rows.length === 1 || lines.length === 0) return lines;
    return [`${model} on ${suite}:`, ...lines.map((line) => `  ${line}`)];
  });
  return plain([scoreTable(rows, isNamed), ...remarks].join('\n'));
}

function scoreTable(rows: Row[], isNamed: boolean): string {
  const greatestKs = rows.map(({ metrics }) => Object.keys(metrics.pass_at_k).length || 1);
  const ks = [...new Set([1, ...greatestKs])].sort((a, b) => a - b);
  const labels = isNamed ? ['model', 'suite'] : [];
  const header = [...labels, 'tasks', 'episodes', 'passes', 'mean reward', 'std error'];
  const cells = rows.map(({ model = '', suite = '', metrics }) => [
    ...(isNamed ? [model, suite] : []),
    ...[metrics.tasks, metrics.episodes, metrics.passes].map(String),
    withSpread(fixed, metrics.mean_reward, metrics.seeds?.mean_reward_std),
    fixed(metrics.standard_error),
    ...ks.map((k) => withSpread(percent, metrics.pass_at_k[k], metrics.seeds?.pass_at_k_std[k])),
    ...[metrics.ungraded, metrics.lost].map(String),
  ]);
  return table([[...header, ...ks.map((k) => `pass@${k}`), 'ungraded', 'lost'], ...cells], labels.length);
}

function remarksOn(metrics: Row['metrics']): string[] {
  const { against, seeds, causes, stops, usage, cost_usd, trained_on, without_verdict = [], by_task } = metrics;
  const { submitted: _, ...cutOff } = stops;
  const tokens = (count: number) => count.toLocaleString('en-US');
  const cost = cost_usd ? `, ${dollars(cost_usd)}` : '';
  return [
    seeds && `mean ± standard deviation over ${seeds.variants.length} seeds; counts are totals`,
    against && comparisonLine(against),
    counts(causes) && `no verdict: ${counts(causes)}`,
    ...evidenceLines(without_verdict),
    counts(cutOff) && `cut off: ${counts(cutOff)}`,
    usage.prompt_tokens > 0 &&
      `tokens: ${tokens(usage.prompt_tokens)} in, ${tokens(usage.completion_tokens)} out${cost}`,
    trained_on && `trained on ${trained_on} of these tasks`,
    ...(by_task ? taskTable(by_task).split('\n') : []),
  ].filter((line): line is string => Boolean(line));
}

function comparisonLine(against: NonNullable<Details['against']>): string {
  const { baseline, difference, interval_95, tasks, better, worse, unpaired } = against;
  const interval = interval_95 ? ` (95% interval ${interval_95.map(signed).join(' to ')})` : '';
  const left = unpaired > 0 ? `; ${unpaired} more are not in both` : '';
  return `against ${baseline}: ${signed(difference)}${interval}; of ${tasks} tasks, ${better} better and ${worse} worse${left}`;
}

/** The commonest reasons. Those that differ only in a number, such as a line's, count as one. */
function evidenceLines(episodes: NonNullable<Details['without_verdict']>): string[] {
  const firstLine = (detail: string) => detail.trim().split('\n', 1)[0]?.slice(0, 120) ?? '';
  const groups = groupBy(episodes, ({ cause, detail }) => `${cause} ${firstLine(detail).replace(/\d+/g, '0')}`);
  return [...groups.values()]
    .sort((a, b) => b.length - a.length)
    .slice(0, MAX_EVIDENCE_LINES)
    .map((group) => `  ${group.length} like ${group[0]?.task}: ${firstLine(group[0]?.detail ?? '')}`);
}

function taskTable(tasks: NonNullable<Details['by_task']>): string {
  const isPaired = Object.values(tasks).some(({ difference }) => difference !== undefined);
  const header = ['task', 'episodes', 'passes', 'mean reward', ...(isPaired ? ['difference'] : []), 'ungraded', 'lost'];
  const cells = Object.entries(tasks).map(([task, { episodes, passes, mean_reward, difference, ungraded, lost }]) => [
    task,
    ...[episodes, passes, fixed(mean_reward), ...(isPaired ? [signed(difference)] : []), ungraded, lost].map(String),
  ]);
  return table([header, ...cells], 1);
}
