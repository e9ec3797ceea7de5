import type { Precision } from '../../schemas/stages/index.ts';
import { type ResolvedSolver, resolveModelSolver } from '../agent/solver.ts';
import { isRecord } from '../collections.ts';
import { locateWeights, type ModelSource } from '../models/source.ts';
import { type Metrics, summarize } from '../report/metrics.ts';
import { EpisodeSet, lossesOf } from './episodes.ts';
import type { EpisodeEntry, StageKind } from './stage.ts';

interface Evaluate {
  models: { name: string; source: ModelSource }[];
  suites: { name: string; tasks: string; attempts: number }[];
  solver: ResolvedSolver;
  precision: Precision;
}

/** By model, then by suite. `trained_on` counts the suite's tasks that the model was trained on in this store. */
export type Scores = Record<string, Record<string, Metrics & { trained_on: number }>>;

export const evaluate: StageKind<'evaluate', Evaluate> = {
  async resolve(settings, scope) {
    const models = (Array.isArray(settings.models) ? settings.models : []).map(async (name, index) => {
      return { name, source: await scope.model(['models', String(index)], name) };
    });
    const suites = Object.entries(isRecord(settings.suites) ? settings.suites : {}).map(async ([name, suite]) => {
      return {
        name,
        attempts: suite.attempts,
        tasks: await scope.stage(['suites', name, 'tasks'], suite.tasks, 'tasks'),
      };
    });
    const solver = await resolveModelSolver(settings, scope);
    return {
      models: await Promise.all(models),
      suites: await Promise.all(suites),
      solver,
      precision: settings.precision,
    };
  },

  job({ models, solver, precision, ...settings }, context) {
    const suites = settings.suites.map((suite) => ({ ...suite, tasks: context.input(suite.tasks).tasks ?? [] }));
    const entrants = models.map(({ name, source }) => ({
      name,
      set: new EpisodeSet(solver, source, precision, suites, context),
      trainedOn: new Set(source.provider === 'openai' ? [] : locateWeights(source, context).trained_on),
    }));
    return {
      identity: entrants.map(({ name, set }) => [name, set.identity]),
      reuseCaveat: entrants.flatMap(({ set }) => set.reuseCaveat ?? []).join(' ') || undefined,
      work: () => entrants.map(({ set }) => set.work()),
      async finish(lost) {
        const metrics: Scores = {};
        let episodes: EpisodeEntry[] = [];
        for (const { name: model, set, trainedOn } of entrants) {
          const played = (await set.gather(lost)).map((episode) => ({ ...episode, model }));
          const scores = suites.map(({ name, tasks }) => {
            const trained_on = tasks.filter(({ digest }) => trainedOn.has(digest)).length;
            return [name, { ...summarize(played.filter(({ suite }) => suite === name)), trained_on }];
          });
          metrics[model] = Object.fromEntries(scores);
          episodes = episodes.concat(played);
        }
        return { metrics, episodes, losses: lossesOf(episodes) };
      },
    };
  },
};
