import { isPass } from '../agent/outcome.ts';
import { groupBy, lookup, mean, sum, tally } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { type Metrics, outcomesOf, summarize } from '../report/metrics.ts';
import type { TaskRef } from '../tasks/task.ts';
import { balance, TIERS, type Tier, tierOf } from './measures.ts';
import type { AnalysedEpisode, Run } from './runs.ts';
import type { Vocabulary } from './vocabulary.ts';

export interface PlacedTask extends TaskRef {
  /** Its values on each axis, in the order of the analysis's axes. */
  values: string[][];
}

export interface Corpus {
  name: string;
  tasks: PlacedTask[];
  /** The axes whose values a model chose. */
  model_labelled: string[];
}

export interface Composition {
  model_labelled: boolean;
  balance: number;
  buckets: number;
  /** Tasks with no value. They are in no bucket. */
  missing: number;
  /** Commonest first. */
  values: { value: string; tasks: number }[];
}

/** The means are for one episode. Each is null where the run did not record it. */
export interface Performance extends Metrics {
  mean_turns: number | null;
  mean_tokens: number | null;
  mean_cost_usd: number | null;
}

export interface RunProfile extends Performance, Omit<Run, 'episodes'> {
  /** How many tasks had each count of passes, from 0 up. */
  tasks_by_passes: number[];
  commands: Record<string, number>;
  by_axis: Record<string, (Performance & { value: string })[]>;
}

export interface Profile {
  name: string;
  tasks: number;
  axes: Record<string, Composition>;
  tiers?: Record<Tier, number>;
  runs: RunProfile[];
}

/** For each task, its pass rate in each of the profile's runs, and its tier. */
export type Difficulty = { rates: (number | undefined)[]; tier?: Tier }[];

/**
 * How many values each axis can have. It is one count for all corpora, or their balances could not be compared:
 * the mix's, if that has every value that occurs, and otherwise the count of those that occur.
 */
export function bucketCounts(corpora: Corpus[], axes: string[], vocabulary: Vocabulary, given: Record<string, number>) {
  return axes.map((axis, at) => {
    const seen = new Set(corpora.flatMap(({ tasks }) => tasks.flatMap(({ values }) => values[at] ?? [])));
    const known = new Set(lookup(vocabulary, axis)?.map(({ value }) => value));
    const buckets = lookup(given, axis) ?? ([...seen].every((value) => known.has(value)) ? known : seen).size;
    if (buckets < seen.size)
      throw new FatalError(`buckets.${axis} is ${buckets}, but the tasks have ${seen.size} values.`);
    return buckets;
  });
}

export function profile(corpus: Corpus, axes: string[], buckets: number[], allRuns: Run[]) {
  const { name, tasks } = corpus;
  const compositions = axes.map((axis, at) => [axis, composition(corpus, axis, at, buckets[at] as number)] as const);
  const present = compositions.filter(
    ([axis, { missing }]) => missing < tasks.length || corpus.model_labelled.includes(axis),
  );
  const runs = allRuns
    .map((run) => ({ run, played: episodesByTask(tasks, run) }))
    .filter(({ played }) => played.size > 0);

  const difficulty: Difficulty = tasks.map((task) => {
    const rates = runs.map(({ played }) => {
      const outcomes = outcomesOf(played.get(task) ?? []);
      return outcomes.length > 0 ? outcomes.filter(isPass).length / outcomes.length : undefined;
    });
    return { rates, tier: tierOf(rates.filter((rate) => rate !== undefined)) };
  });
  const tiers = Object.fromEntries(TIERS.map((tier) => [tier, difficulty.filter((task) => task.tier === tier).length]));

  const summary: Profile = {
    name,
    tasks: tasks.length,
    axes: Object.fromEntries(present),
    ...(runs.length > 0 && { tiers: tiers as Profile['tiers'] }),
    runs: runs.map(({ run: { episodes: _, ...run }, played }) => {
      const byAxis = present.map(([axis]) => [axis, performanceByValue(played, axes.indexOf(axis))]);
      const episodes = [...played.values()].flat();
      return {
        ...run,
        ...performance(episodes),
        tasks_by_passes: tasksByPasses([...played.values()]),
        commands: totalCommands(episodes),
        by_axis: Object.fromEntries(byAxis),
      };
    }),
  };
  return { summary, difficulty };
}

type Played = Map<PlacedTask, AnalysedEpisode[]>;

/**
 * By content, since a filter or a union may have renamed a task. A Harbor trial has only a name, which may have an owner.
 * An episode counts once: for the copy of its task that has its name, or else for the first.
 */
function episodesByTask(tasks: PlacedTask[], { episodes }: Run): Played {
  const bare = (name: string) => name.slice(name.indexOf('/') + 1);
  const byDigest = groupBy(tasks, ({ digest }) => digest);
  const byName = groupBy(tasks, ({ name }) => bare(name));
  const played: Played = new Map();
  for (const episode of episodes) {
    const copies = (episode.digest ? byDigest.get(episode.digest) : byName.get(bare(episode.task))) ?? [];
    const task = copies.find(({ name }) => name === episode.task) ?? copies[0];
    if (!task) continue;
    const own = { ...episode, task: task.name };
    if (!played.get(task)?.push(own)) played.set(task, [own]);
  }
  return played;
}

function composition({ tasks, model_labelled }: Corpus, axis: string, at: number, buckets: number): Composition {
  const counts = Object.entries(tally(tasks.flatMap(({ values }) => values[at] ?? [])));
  return {
    model_labelled: model_labelled.includes(axis),
    balance: balance(
      counts.map(([, count]) => count),
      buckets,
    ),
    buckets,
    missing: tasks.filter(({ values }) => !values[at]?.length).length,
    values: counts
      .sort(([a, first], [b, second]) => second - first || (a < b ? -1 : 1))
      .map(([value, tasks]) => ({ value, tasks })),
  };
}

function performance(episodes: AnalysedEpisode[]): Performance {
  const meanOf = (measure: (episode: AnalysedEpisode) => number | undefined) => {
    const values = episodes.flatMap((episode) => measure(episode) ?? []);
    return values.length > 0 ? mean(values) : null;
  };
  return {
    ...summarize(episodes),
    mean_turns: meanOf(({ turns }) => turns),
    // A count of 0 means that nothing was counted.
    mean_tokens: meanOf(({ usage }) => (usage && usage.prompt_tokens + usage.completion_tokens) || undefined),
    mean_cost_usd: meanOf(({ cost_usd }) => cost_usd),
  };
}

function performanceByValue(played: Played, at: number) {
  const entries = [...played].flatMap(([{ values }, episodes]) =>
    (values[at] ?? []).map((value) => ({ value, episodes })),
  );
  return [...groupBy(entries, ({ value }) => value)]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([value, group]) => ({ value, ...performance(group.flatMap(({ episodes }) => episodes)) }));
}

function tasksByPasses(tasks: AnalysedEpisode[][]): number[] {
  const counts: number[] = [];
  for (const outcomes of tasks.map(outcomesOf).filter(({ length }) => length > 0)) {
    while (counts.length <= outcomes.length) counts.push(0);
    (counts[outcomes.filter(isPass).length] as number)++;
  }
  return counts;
}

function totalCommands(episodes: AnalysedEpisode[]): Record<string, number> {
  const kinds = groupBy(
    episodes.flatMap(({ commands = {} }) => Object.entries(commands)),
    ([kind]) => kind,
  );
  return Object.fromEntries([...kinds].map(([kind, counts]) => [kind, sum(counts.map(([, count]) => count))]));
}
