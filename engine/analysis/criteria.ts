import { isPass } from '../agent/outcome.ts';
import { groupBy, mean, sum } from '../collections.ts';
import { FatalError, UsageError } from '../errors.ts';
import type { GatedTask } from '../generation/gates.ts';
import { suggest } from '../recipe/faults.ts';
import type { EpisodeEntry } from '../stages/stage.ts';
import { mapTasks } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import { SeenAxes, valuesOn } from './axes.ts';
import type { Criterion, Drop, Given, Sieve } from './criterion.ts';
import { drawTasks, lotOf } from './draws.ts';
import { openLosses, resolveStages } from './inputs.ts';

const each =
  (judge: (task: TaskRef) => Drop | undefined): Sieve['apply'] =>
  async (tasks) => ({ drops: tasks.map(judge) });

const byAxes = (mustHave: boolean): Criterion<Given<'axes'>> => ({
  prepare: (listed, { store }) => ({
    identity: listed,
    async apply(tasks) {
      const rules = Object.entries(listed).map(([axis, values]) => ({
        axis,
        values: [values].flat(),
        seen: new Set<string>(),
      }));
      const axes = new SeenAxes();
      const drops = await mapTasks(store, tasks, ({ metadata }) => {
        axes.add(metadata);
        const broken = rules.flatMap(({ axis, values, seen }) => {
          const own = valuesOn(metadata, axis);
          for (const value of own) seen.add(value);
          return own.some((value) => values.includes(value)) === mustHave
            ? []
            : [`${axis}: ${own.join(', ') || 'none'}`];
        });
        return broken.length > 0 ? { evidence: broken.join('; ') } : undefined;
      });
      if (tasks.length === 0) return { drops };
      axes.require(Object.keys(listed));
      const idle = mustHave && rules.find(({ values, seen }) => !values.some((value) => seen.has(value)));
      if (!idle) return { drops };
      const hint = suggest(String(idle.values[0]), [...idle.seen].sort().slice(0, 50));
      throw new FatalError(`No task has ${idle.values.join(' or ')} as its ${idle.axis}; ${hint}`);
    },
  }),
});
export const axes = byAxes(true);
export const not_axes = byAxes(false);

export const gates: Criterion<Given<'gates'>> = {
  prepare: (wanted) => ({
    identity: wanted,
    apply: each((task) => {
      const missing = wanted.filter((gate) => !(task as Partial<GatedTask>).gates?.includes(gate));
      return missing.length > 0 ? { evidence: `not through ${missing.join(', ')}` } : undefined;
    }),
  }),
};

/** By task digest. Lost episodes are in no rate. */
export function passRates(episodes: EpisodeEntry[]): Map<string, number> {
  const passes = episodes.flatMap(({ digest, outcome }) => (outcome.kind === 'lost' ? [] : [{ digest, outcome }]));
  const byTask = [...groupBy(passes, ({ digest }) => digest)];
  return new Map(byTask.map(([digest, own]) => [digest, mean(own.map(({ outcome }) => Number(isPass(outcome))))]));
}

export const pass_rate: Criterion<Given<'pass_rate'>> = {
  async resolve(settings, scope) {
    const { above, below } = settings;
    if ((above ?? below) === undefined) await scope.fault('pass_rate', 'needs above, below or both');
    else if ((above ?? -1) >= (below ?? 2)) await scope.fault('pass_rate', 'above must be less than below');
    return { ...settings, from: await scope.stage(['pass_rate', 'from'], settings.from, 'episodes') };
  },

  prepare({ from, above = -1, below = 2 }, { input }) {
    const episodes = input(from).episodes ?? [];
    const rates = passRates(episodes);
    // A lost episode could have changed its task's fate, so the result is not final.
    const losses = openLosses(input(from));
    return {
      identity: { rates: [...rates], above, below, losses },
      losses,
      apply: each(({ digest }) => {
        const rate = rates.get(digest);
        if (rate === undefined) return { evidence: 'no episodes' };
        return rate > above && rate < below ? undefined : { evidence: `pass rate ${Number(rate.toFixed(3))}` };
      }),
    };
  },
};

export const without: Criterion<Given<'without'>, string[]> = {
  resolve: (names, scope) => resolveStages(scope, ['without'], names, 'tasks'),

  prepare(stages, { input }) {
    const others = stages.flatMap((stage) =>
      (input(stage).tasks ?? []).map(({ name, digest }) => [digest, { stage, match: name }] as const),
    );
    const matches = new Map(others);
    const losses = stages.flatMap((stage) => openLosses(input(stage)));
    return { identity: others, losses, apply: each(({ digest }) => matches.get(digest)) };
  },
};

export const split: Criterion<Given<'split'>> = {
  async resolve(settings) {
    const parts = Object.keys(settings.shares);
    if (parts.includes(settings.keep)) return settings;
    throw new UsageError(`keep: "${settings.keep}" is not one of the shares; ${suggest(settings.keep, parts)}`);
  },

  prepare({ shares, keep }, { seed, rounds }) {
    // Parts lie in order of name, because keys ignore the order in which they were written.
    const upTo = (isCounted: (part: string) => boolean) =>
      sum(
        Object.keys(shares)
          .sort()
          .filter(isCounted)
          .map((part) => shares[part] as number),
      );
    const total = upTo(() => true);
    const [start, end] = [upTo((part) => part < keep) / total, upTo((part) => part <= keep) / total];
    return {
      identity: { start, end, seed, round: rounds.split },
      apply: each((task) => {
        const lot = lotOf(task, 'split', { seed, rounds });
        return lot >= start && lot < end ? undefined : {};
      }),
    };
  },
};

export const sample: Criterion<Given<'sample'>> = {
  prepare: (count, { seed, rounds }) => ({
    identity: { count, seed, round: rounds.sample },
    async apply(tasks) {
      const drawn = new Set(drawTasks(tasks, count, { seed, rounds }));
      return { drops: tasks.map((task) => (drawn.has(task) ? undefined : {})) };
    },
  }),
};
