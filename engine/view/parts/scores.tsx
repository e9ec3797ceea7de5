import { percent } from '../../format.ts';
import { dollars, fixed, signed } from '../../report/figures.ts';
import type { Metrics } from '../../report/metrics.ts';
import { interval95 } from '../../report/statistics.ts';
import { href } from '../address.ts';
import { queryOf, repeatsItsSeed, rivalName, type SetPlace } from '../visit.ts';
import { count, Table } from './basics.tsx';

type Score = Pick<Metrics, 'mean_reward' | 'standard_error' | 'tasks'>;
type Span = [number, number];

const WHISKER_PX = 140;

const intervalOf = ({ mean_reward, standard_error, tasks }: Score) => interval95(mean_reward, standard_error, tasks);

export const Interval = ({ of, format = fixed }: { of: Span | null; format?: (value: number) => string }) => (
  <span class="muted">{of ? of.map((end) => format(end)).join(' to ') : '-'}</span>
);

/** The cells of a mean reward, its 95% interval, and a picture of both on the scale that `all` share. */
export function scoreCells(all: Score[]) {
  const means = all.map(({ mean_reward }) => mean_reward ?? 0);
  const [low, high] = [Math.min(0, ...means), Math.max(1, ...means)];
  const x = (value: number) => 4 + (WHISKER_PX - 8) * Math.min(1, Math.max(0, (value - low) / (high - low)));
  return (score: Score) => {
    const { mean_reward } = score;
    const interval = intervalOf(score);
    const picture = mean_reward !== null && (
      <svg class="whisker" width={WHISKER_PX} height={12} aria-hidden="true">
        <path class="scale" d={`M${x(low)},2v8m0,-4H${x(high)}m0,-4v8`} />
        {interval && <path d={`M${x(interval[0])},6H${x(interval[1])}`} />}
        <circle cx={x(mean_reward)} cy={6} r={3.5} />
      </svg>
    );
    return [<b>{fixed(mean_reward)}</b>, <Interval of={interval} />, picture];
  };
}
export const SCORE_HEAD = ['#mean reward', '#95% interval', ''];

export const titleOf = ({ stage, set }: SetPlace): string =>
  set.model ? set.name : set.kind === 'scored' ? stage.name : `${stage.name}, ${set.name}`;

export function ScoreTable({ places }: { places: SetPlace[] }) {
  const rows = places.flatMap((place) => {
    const { metrics } = place.set;
    return metrics && !repeatsItsSeed(place.set) ? [{ place, metrics }] : [];
  });
  const cellsOf = scoreCells(rows.map(({ metrics }) => metrics));
  const optional = [
    { head: '#pass@k', cell: ({ metrics }: Row) => greatestPassAtK(metrics) },
    { head: '#paired difference', cell: (row: Row) => difference(row, places) },
    { head: '#ungraded', cell: ({ place, metrics }: Row) => outcomeLink(place, 'ungraded', metrics.ungraded) },
    { head: '#lost', cell: ({ place, metrics }: Row) => outcomeLink(place, 'lost', metrics.lost) },
    { head: '#cost', cell: ({ metrics }: Row) => (metrics.cost_usd ? dollars(metrics.cost_usd) : '') },
  ].filter(({ cell }) => rows.some(cell));
  const head = ['', '#tasks', '#episodes', ...SCORE_HEAD, ...optional.map((column) => column.head), ''];
  return (
    <Table
      head={head}
      rows={rows.map((row) => [
        <Entrant {...row} />,
        count(row.metrics.tasks),
        count(row.metrics.episodes),
        ...cellsOf(row.metrics),
        ...optional.map(({ cell }) => cell(row)),
        <a href={href('lineage', queryOf(row.place))}>lineage</a>,
      ])}
    />
  );
}

interface Row {
  place: SetPlace;
  metrics: NonNullable<SetPlace['set']['metrics']>;
}

const Entrant = ({ place, metrics: { seeds, trained_on } }: Row) => (
  <>
    <a href={href('episodes', queryOf(place))}>{titleOf(place)}</a>
    {seeds && (
      <small>
        {' '}
        mean of {seeds.variants.length} seeds, std {fixed(seeds.mean_reward_std)}
      </small>
    )}
    {Boolean(trained_on) && <small class="warning"> trained on {trained_on} of these tasks</small>}
  </>
);

function greatestPassAtK({ pass_at_k }: Metrics) {
  const k = Object.keys(pass_at_k).length;
  return (
    k > 1 && (
      <>
        {percent(pass_at_k[k])} <small>k={k}</small>
      </>
    )
  );
}

function difference({ place, metrics: { against } }: Row, places: SetPlace[]) {
  const baseline = places.find(
    ({ stage, set }) => stage === place.stage && set.model === against?.baseline && set.suite === place.set.suite,
  );
  return (
    against &&
    baseline && (
      <>
        <a href={href('compare', { ...queryOf(place), against: rivalName(baseline) })}>{signed(against.difference)}</a>{' '}
        <small>
          (<Interval of={against.interval_95} format={signed} />) from {against.baseline}
        </small>
      </>
    )
  );
}

const outcomeLink = (place: SetPlace, outcome: string, episodes: number) =>
  episodes > 0 && <a href={href('episodes', { ...queryOf(place), outcome })}>{count(episodes)}</a>;
