import { scoreOf } from '../agent/outcome.ts';
import { groupBy, mean } from '../collections.ts';
import { outcomesOf, type ScoredEpisode } from './metrics.ts';
import { clusteredStandardError, interval95 } from './statistics.ts';

/** One result less another, over the tasks that both have scores for. */
export interface Comparison {
  tasks: number;
  /** Tasks that only one of them has a score for. */
  unpaired: number;
  /** The mean over tasks of the difference in mean reward. Null with no task. */
  difference: number | null;
  /** This and the interval are null below two tasks. */
  standard_error: number | null;
  interval_95: [number, number] | null;
  /** Tasks, by the sign of their difference. */
  better: number;
  worse: number;
}

/** Means of the same rewards can differ by rounding. */
const TIE = 1e-9;

export const signOf = (difference: number): number => (Math.abs(difference) > TIE ? Math.sign(difference) : 0);

function meansByTask(episodes: readonly ScoredEpisode[]): Map<string, number> {
  const scored = episodes.filter(({ outcome }) => outcome.kind !== 'lost');
  const tasks = [...groupBy(scored, ({ task }) => task)];
  return new Map(tasks.map(([task, attempts]) => [task, mean(outcomesOf(attempts).map(scoreOf))]));
}

const shortName = (task: string) => task.slice(task.lastIndexOf('/') + 1);

/** By the tasks of `episodes`. A task is `org/name` in a Harbor package and `name` elsewhere, and the two are paired. */
export function differencesByTask(episodes: readonly ScoredEpisode[], others: readonly ScoredEpisode[]) {
  const [ours, theirs] = [meansByTask(episodes), meansByTask(others)];
  const [ourNames, theirNames] = [groupBy([...ours.keys()], shortName), groupBy([...theirs.keys()], shortName)];
  const differences = new Map<string, number>();
  /** What `others` calls each paired task. */
  const partners = new Map<string, string>();
  for (const [task, score] of ours) {
    const short = shortName(task);
    const [namesake = '', ...rivals] = theirNames.get(short) ?? [];
    const isSame = rivals.length === 0 && ourNames.get(short)?.length === 1 && [task, namesake].includes(short);
    const partner = isSame ? namesake : task;
    const other = theirs.get(partner);
    if (other === undefined) continue;
    differences.set(task, score - other);
    partners.set(task, partner);
  }
  return { differences, partners, unpaired: ours.size + theirs.size - 2 * differences.size };
}

export const compare = (episodes: readonly ScoredEpisode[], others: readonly ScoredEpisode[]): Comparison =>
  comparisonOf(differencesByTask(episodes, others));

export function comparisonOf({ differences, unpaired }: ReturnType<typeof differencesByTask>): Comparison {
  const values = [...differences.values()];
  const difference = mean(values);
  const standard_error = clusteredStandardError(values.map((value) => [value]));
  return {
    tasks: values.length,
    unpaired,
    difference: values.length > 0 ? difference : null,
    standard_error,
    interval_95: interval95(difference, standard_error, values.length),
    better: values.filter((value) => signOf(value) > 0).length,
    worse: values.filter((value) => signOf(value) < 0).length,
  };
}
