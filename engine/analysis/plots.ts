import { groupBy } from '../collections.ts';
import { bars, type Chart, lines } from './charts.ts';
import type { Row } from './csv.ts';
import type { Tables } from './tables.ts';

const BY_AXIS = [
  { file: 'reward', column: 'mean_reward', measure: 'Mean reward ± standard error', unit: 'number' },
  { file: 'pass_at_1', column: 'pass@1', measure: 'pass@1', unit: 'percent' },
  { file: 'turns', column: 'mean_turns', measure: 'Turns per episode', unit: 'number' },
  { file: 'tokens', column: 'mean_tokens', measure: 'Tokens per episode', unit: 'number' },
  { file: 'cost', column: 'mean_cost_usd', measure: 'US dollars per episode', unit: 'number' },
] as const;

/** SVG text by file name. A plot with nothing to show is left out. */
export function plotsOf(tables: Tables): Record<string, string> {
  const files: Record<string, string> = {};
  const add = (
    name: string,
    draw: (chart: Chart) => string,
    rows: Row[],
    [at, value]: [string, string],
    words: Omit<Chart, 'points'>,
  ) => {
    const hasOneCorpus = rows.every(({ corpus }) => corpus === rows[0]?.corpus);
    const points = rows
      .filter((row) => typeof row[value] === 'number')
      .map((row) => ({
        series: seriesOf(row, hasOneCorpus),
        at: row[at] as string | number,
        value: row[value] as number,
        error: value === 'mean_reward' ? Number(row.standard_error) : undefined,
      }));
    if (points.some(({ value }) => value !== 0 || words.unit === 'percent'))
      files[`${encodeURIComponent(name)}.svg`] = draw({ ...words, points });
  };
  const shareOfTasks = { measure: 'Share of tasks', unit: 'percent' } as const;
  const shareOfPlayed = { ...shareOfTasks, measure: 'Share of played tasks' };
  const byAxis = (rows: Row[]) => groupBy(rows, ({ axis }) => String(axis));

  add('pass_at_k', lines, tables.pass_at_k, ['k', 'rate'], {
    across: 'Attempts, k',
    measure: 'pass@k',
    unit: 'percent',
  });
  add('passes', (chart) => bars(chart, true), tables.passes, ['passes', 'share'], {
    across: 'passing episodes',
    ...shareOfPlayed,
  });
  add('tiers', (chart) => bars(chart, true), tables.tiers, ['tier', 'share'], {
    across: 'difficulty tier',
    ...shareOfPlayed,
  });
  add('commands', bars, tables.commands, ['kind', 'share'], {
    across: 'kind',
    measure: 'Share of commands',
    unit: 'percent',
  });
  for (const [axis, rows] of byAxis(tables.composition))
    add(`composition-${axis}`, bars, rows, ['value', 'share'], { across: spoken(axis), ...shareOfTasks });
  for (const [axis, rows] of byAxis(tables.by_axis)) {
    for (const { file, column, ...words } of BY_AXIS)
      add(`${file}-${axis}`, bars, rows, ['value', column], { across: spoken(axis), ...words });
  }
  return files;
}

const spoken = (axis: string) => axis.replaceAll('_', ' ');

const seriesOf = ({ corpus, run, source }: Row, hasOneCorpus: boolean) =>
  `${[!(run && hasOneCorpus) && corpus, run].filter(Boolean).join(': ')}${source === 'model-labelled' ? ' (model-labelled)' : ''}`;
