import type { StageSettings } from '../../schemas/stages/index.ts';
import { SeenAxes, valuesOn } from '../analysis/axes.ts';
import { toCsv } from '../analysis/csv.ts';
import { drawTasks, type Lottery, type Rounds, roundsOf } from '../analysis/draws.ts';
import { resolveStages } from '../analysis/inputs.ts';
import { distinctBy, groupBy, tally } from '../collections.ts';
import { FatalError } from '../errors.ts';
import type { Store } from '../store/store.ts';
import { gatherTasks, mapTasks } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { StageKind } from './stage.ts';

const VERSION = 2;

export type Combine = Omit<StageSettings<'combine'>, 'tasks'> & { tasks: string[] };

type Sourced = TaskRef & { source: string };

export const combine: StageKind<'combine', Combine> = {
  resolve: async (settings, scope) => ({
    ...settings,
    tasks: await resolveStages(scope, ['tasks'], settings.tasks, 'tasks'),
  }),

  job(settings, context) {
    const { mode, total, axis, fill_with } = settings;
    const sources = settings.tasks.map((source) => ({ source, tasks: context.input(source).tasks ?? [] }));
    const lottery = { seed: context.seed, rounds: roundsOf(settings.tasks.map(context.input)) };
    const { rounds } = lottery;
    return {
      identity: {
        VERSION,
        sources,
        rounds,
        ...(mode === 'balanced' && { total, axis, fill_with, seed: context.seed }),
      },
      work: () => [],
      async finish() {
        const given = sources.flatMap(({ source, tasks }) => tasks.map((task) => ({ ...task, source })));
        const distinct = distinctBy(given, ({ digest }) => digest);
        const kept = withDistinctNames(
          mode === 'union' ? distinct : await balanced(distinct, settings, context.store, lottery),
        );
        const result = await gatherTasks(
          context.store,
          kept.map(({ source: _, ...task }) => task),
        );
        const bySource = Object.entries(tally(kept.map(({ source }) => `from_${source}`)));
        return {
          ...result,
          rounds: { ...rounds, sample: rounds.sample + Number(mode === 'balanced') } satisfies Rounds,
          metrics: { ...result.metrics, ...Object.fromEntries(bySource), duplicates: given.length - distinct.length },
          files: {
            'sources.csv': toCsv(
              kept.map(({ name, source }) => ({ task: name, source })),
              ['task', 'source'],
            ),
          },
        };
      },
    };
  },
};

async function balanced(tasks: Sourced[], { total, axis, fill_with }: Combine, store: Store, lottery: Lottery) {
  const axes = new SeenAxes();
  const values = await mapTasks(store, tasks, ({ metadata }, index) => {
    axes.add(metadata);
    return { task: tasks[index] as Sourced, value: valuesOn(metadata, axis).join() };
  });
  axes.require([axis]);
  const groups = groupBy(values, ({ value }) => value);
  const plentiful = groups.get(fill_with) ?? [];
  groups.delete(fill_with);

  const kept = new Set<Sourced>();
  const keep = (group: typeof values, count: number) => {
    const members = group.map(({ task }) => task);
    for (const task of drawTasks(members, count, lottery)) kept.add(task);
  };
  // Smallest first, so that the room that one value cannot use goes to the others.
  const scarce = [...groups.values()].sort((a, b) => a.length - b.length);
  for (const [done, group] of scarce.entries()) keep(group, Math.floor((total - kept.size) / (scarce.length - done)));
  keep(plentiful, total - kept.size);
  return tasks.filter((task) => kept.has(task));
}

/** Two `generate` stages number their tasks alike. Different tasks with one name each get their stage's name first. */
function withDistinctNames(tasks: Sourced[]): Sourced[] {
  const byName = groupBy(tasks, ({ name }) => name);
  return tasks.map((task) => {
    if (byName.get(task.name)?.length === 1) return task;
    const name = `${task.source}-${task.name}`;
    if (byName.has(name)) throw new FatalError(`Two tasks would be named ${name}. Rename the stage ${task.source}.`);
    byName.set(name, []);
    return { ...task, name };
  });
}
