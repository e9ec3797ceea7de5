import { criteria as criterionFields } from '../../schemas/stages/filter.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { isPass } from '../agent/outcome.ts';
import { mean } from '../collections.ts';
import type { Scope } from '../recipe/scope.ts';
import { taskSet } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import { lossesOf } from './episodes.ts';
import type { EpisodeEntry, StageContext, StageKind } from './stage.ts';

const VERSION = 1;

type Settings = StageSettings<'filter'>;
type Name = keyof typeof criterionFields;

/** One reason to drop tasks. Its name is its key in the stage's settings. */
interface Criterion<Given, Resolved> {
  resolve(settings: Given, scope: Scope): Promise<Resolved>;
  prepare(settings: Resolved, context: StageContext): Sieve;
}

interface Sieve {
  /** All that can change what it keeps. */
  identity: object;
  apply(tasks: TaskRef[]): Promise<{ kept: TaskRef[]; losses?: string[] }>;
}

/** By task digest. Lost episodes are in no rate. */
export function passRates(episodes: EpisodeEntry[]): Map<string, number> {
  const passes = new Map<string, number[]>();
  for (const { digest, outcome } of episodes) {
    if (outcome.kind !== 'lost') passes.set(digest, [...(passes.get(digest) ?? []), Number(isPass(outcome))]);
  }
  return new Map([...passes].map(([digest, values]) => [digest, mean(values)]));
}

type PassRate = NonNullable<Settings['pass_rate']>;

const pass_rate: Criterion<PassRate, PassRate> = {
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
    const losses = lossesOf(episodes);
    const meets = (rate = Number.NaN) => rate > above && rate < below;
    return {
      identity: { rates: [...rates], above, below, losses },
      apply: async (tasks) => ({ kept: tasks.filter(({ digest }) => meets(rates.get(digest))), losses }),
    };
  },
};

const CRITERIA: Record<Name, Criterion<unknown, unknown>> = { pass_rate };

export const filter: StageKind<'filter', { tasks: string; criteria: [Name, unknown][] }> = {
  async resolve(settings, scope) {
    const names = Object.keys(criterionFields) as Name[];
    const criteria: [Name, unknown][] = [];
    for (const name of names.filter((name) => settings[name] !== undefined)) {
      criteria.push([name, await scope.resolve(name, () => CRITERIA[name].resolve(settings[name], scope))]);
    }
    const tasks = await scope.stage('tasks', settings.tasks, 'tasks');
    if (criteria.length === 0) await scope.fault('uses', `a filter needs a criterion; accepted: ${names.join(', ')}`);
    return { tasks, criteria };
  },

  job({ tasks: stage, criteria }, context) {
    const given = context.input(stage).tasks ?? [];
    const sieves = criteria.map(([name, settings]) => ({ name, ...CRITERIA[name].prepare(settings, context) }));
    return {
      identity: { VERSION, given, sieves: sieves.map(({ name, identity }) => [name, identity]) },
      work: () => [],
      async finish() {
        let tasks = given;
        const dropped: Record<string, number> = {};
        const losses: string[] = [];
        for (const { name, apply } of sieves) {
          const sifted = await apply(tasks);
          dropped[`dropped_by_${name}`] = tasks.length - sifted.kept.length;
          losses.push(...(sifted.losses ?? []));
          tasks = sifted.kept;
        }
        const result = taskSet(tasks);
        return { ...result, metrics: { ...result.metrics, ...dropped }, losses };
      },
    };
  },
};
