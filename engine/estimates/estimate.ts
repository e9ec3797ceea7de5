import { sum } from '../collections.ts';
import { costOf } from '../models/cost.ts';
import type { WeightsSource } from '../models/source.ts';
import type { Experiment } from '../recipe/load.ts';
import type { PlannedStage } from '../runs/plan.ts';
import { readManifest } from '../runs/stage-job.ts';
import type { Store } from '../store/store.ts';
import { type Demand, forecastOf, type Outlook } from './demands.ts';
import { earlierEpisodes, parametersOf, type UnitCost } from './unit-costs.ts';

/** Of the work that is left. What cannot be known yet is NaN, which JSON writes as null. */
export interface Amounts {
  calls: number;
  prompt_tokens: number;
  completion_tokens: number;
  cost_usd: number;
  disk_bytes: number;
}

export interface Estimate extends Amounts {
  /** Where the tokens for each item come from. Left out if it calls no model. */
  basis?: 'measured' | 'assumed';
  /** The served models whose cost is not known. */
  unpriced: string[];
}

export const AMOUNTS = ['calls', 'prompt_tokens', 'completion_tokens', 'cost_usd', 'disk_bytes'] as const;

/** By stage. It reads the store and changes nothing. */
export async function estimate(
  store: Store,
  { stages }: Experiment,
  planned: PlannedStage[],
): Promise<Map<string, Estimate>> {
  const tasks = new Map<string, number>();
  const estimates = new Map<string, Estimate>();
  const parameters = async (source: WeightsSource): Promise<number> => {
    if (source.provider === 'huggingface') return parametersOf(source);
    return parameters(stages.find(({ name }) => name === source.stage)?.models[0] as WeightsSource);
  };
  const shared = {
    store,
    parameters,
    earlierEpisodes: earlierEpisodes(store),
    tasks: (name: string) => tasks.get(name) ?? Number.NaN,
  };
  const isOver = planned.every(({ action }) => action === 'reuse');

  for (const stage of planned) {
    const { name, uses } = stage;
    const forecast = forecastOf(uses);
    if (stage.action === 'reuse') {
      estimates.set(name, totalOf([]));
      if (forecast.tasks && !isOver) tasks.set(name, (await readManifest(store, stage.end.ref)).tasks?.length ?? 0);
      continue;
    }
    const settings = stages.find((each) => each.name === name)?.settings;
    const outlook: Outlook = {
      ...shared,
      progress: (work) => (stage.action === 'run' && stage.progress[work]) || { left: 1, stored: [] },
    };
    if (forecast.tasks) tasks.set(name, forecast.tasks(settings, outlook));
    estimates.set(name, totalOf((await forecast.demands?.(settings, outlook)) ?? []));
  }
  return estimates;
}

function totalOf(all: Demand[]): Estimate {
  const demands = all.filter(({ count }) => count !== 0);
  const total = (kind: keyof UnitCost) =>
    Math.round(sum(demands.map(({ count, each }) => (each[kind] ? count * each[kind] : 0))));
  const cost = ({ count, each, server, max_cost_usd = Number.POSITIVE_INFINITY }: Demand) =>
    server ? Math.min(count * (costOf(each, server.price) ?? Number.NaN), max_cost_usd) : 0;
  const calling = demands.filter(({ each }) => each.calls > 0);
  return {
    calls: total('calls'),
    prompt_tokens: total('prompt_tokens'),
    completion_tokens: total('completion_tokens'),
    cost_usd: sum(demands.map(cost)),
    disk_bytes: total('disk_bytes'),
    basis: calling.length === 0 ? undefined : calling.every(({ each }) => each.measured) ? 'measured' : 'assumed',
    unpriced: [...new Set(demands.flatMap(({ server }) => (server && !server.price ? [server.model] : [])))],
  };
}
