import type { Precision, StageSettings } from '../../schemas/stages/index.ts';
import { type ResolvedSolver, resolveSuiteSolver } from '../agent/solver.ts';
import { groupBy, isRecord } from '../collections.ts';
import { locateWeights, type ModelSource } from '../models/source.ts';
import type { Scope } from '../recipe/scope.ts';
import { VARIANT_SEPARATOR } from '../recipe/sweep.ts';
import { withoutSeed } from '../recipe/variant-name.ts';
import { summarize } from '../report/metrics.ts';
import { compare } from '../report/pairing.ts';
import { byModelAndSuite, type SuiteMetrics } from '../report/result.ts';
import { overSeeds, seedGroups } from '../report/seeds.ts';
import { type Entrant, priced, type StoredEpisode } from '../report/stage-result.ts';
import { EpisodeSet, lossesOf, requirePrice } from './episodes.ts';
import type { StageKind } from './stage.ts';

export interface Evaluate {
  models: { name: string; source: ModelSource }[];
  suites: { name: string; tasks: string; attempts: number; solver: ResolvedSolver; allow_trained_on?: boolean }[];
  precision: Precision;
}

type ScoredCell = Required<Entrant> & { played: StoredEpisode[]; metrics: SuiteMetrics };

export const evaluate: StageKind<'evaluate', Evaluate> = {
  async resolve(settings, scope) {
    const models: Evaluate['models'] = [];
    for (const [index, entry] of (Array.isArray(settings.models) ? settings.models : []).entries()) {
      for (const name of String(entry).split(VARIANT_SEPARATOR)) {
        const source = await scope.model(['models', String(index)], name);
        if (!models.some((model) => model.name === name)) models.push({ name, source });
      }
    }
    const suites: Evaluate['suites'] = [];
    for (const [name, suite] of Object.entries(isRecord(settings.suites) ? settings.suites : {}))
      if (isRecord(suite)) suites.push(await resolveSuite(name, suite, settings, models, scope));
    return { models, suites, precision: settings.precision };
  },

  job({ models, precision, ...settings }, context) {
    const suites = settings.suites.map((suite) => ({ ...suite, tasks: context.input(suite.tasks).tasks ?? [] }));
    const sets = models.map(({ name, source }) => ({
      name,
      set: new EpisodeSet(source, precision, suites, context),
      trainedOn: new Set(source.provider === 'openai' ? [] : locateWeights(source, context).trained_on),
    }));
    return {
      identity: sets.map(({ name, set }) => [name, set.identity]),
      reuseCaveat: sets.flatMap(({ set }) => set.reuseCaveat ?? []).join(' ') || undefined,
      work: () => sets.map(({ set }) => set.work()),
      async finish(lost) {
        const runs: ScoredCell[] = [];
        for (const { name: model, set, trainedOn } of sets) {
          const gathered = (await set.gather(lost)).map((episode) => ({ ...episode, model }));
          for (const suite of suites) {
            const player = set.playerOf(suite);
            const played = gathered.filter((episode) => episode.suite === suite.name);
            const trained_on = suite.tasks.filter(({ digest }) => trainedOn.has(digest)).length;
            const metrics = { ...summarize(priced(played, player)), trained_on };
            runs.push({ model, suite: suite.name, player, played, metrics });
          }
        }
        const cells = compared([...runs, ...meansOverSeeds(runs)]);
        const episodes = runs.flatMap(({ played }) => played);
        const entrants = cells.map(({ model, suite, player }) => ({ model, suite, player }));
        return { metrics: byModelAndSuite(cells), episodes, entrants, losses: lossesOf(episodes) };
      },
    };
  },
};

function meansOverSeeds(runs: ScoredCell[]): ScoredCell[] {
  return [...seedGroups(runs, ({ model }) => model)].flatMap(([model, cells]) =>
    [...groupBy(cells, ({ suite }) => suite)].map(([suite, seeds]) => {
      const player = { ...(seeds[0] as ScoredCell).player, model };
      const played = seeds.flatMap((seed) => seed.played);
      const trained_on = Math.max(...seeds.map(({ metrics }) => metrics.trained_on ?? 0));
      return { model, suite, player, played, metrics: { ...summarize(played), ...overSeeds(seeds), trained_on } };
    }),
  );
}

/** The baseline is the first model, with all of its seeds. */
function compared(cells: ScoredCell[]): ScoredCell[] {
  const first = withoutSeed(cells[0]?.model ?? '');
  return cells.map((cell) => {
    const baseline = cells.find(({ model, suite }) => model === first && suite === cell.suite);
    if (!baseline || withoutSeed(cell.model) === first) return cell;
    const against = { baseline: first, ...compare(cell.played, baseline.played) };
    return { ...cell, metrics: { ...cell.metrics, against } };
  });
}

async function resolveSuite(
  name: string,
  suite: StageSettings<'evaluate'>['suites'][string],
  stage: StageSettings<'evaluate'>,
  models: Evaluate['models'],
  scope: Scope,
): Promise<Evaluate['suites'][number]> {
  const path = ['suites', name];
  if (suite.max_cost_usd ?? stage.max_cost_usd) {
    const key = suite.max_cost_usd ? [...path, 'max_cost_usd'] : 'max_cost_usd';
    for (const model of models) await requirePrice(scope, key, model.name, model.source);
  }
  return {
    name,
    attempts: suite.attempts,
    allow_trained_on: suite.allow_trained_on,
    tasks: await scope.stage([...path, 'tasks'], suite.tasks, 'tasks'),
    solver: await resolveSuiteSolver(stage, suite, path, scope),
  };
}
