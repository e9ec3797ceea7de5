import type { Uses } from '../../schemas/stages/index.ts';
import { mapLimit } from '../async.ts';
import type { Experiment, ResolvedStage } from '../recipe/load.ts';
import type { Manifest } from '../stages/stage.ts';
import type { Ref, Store } from '../store/store.ts';
import type { StageProduct } from './results.ts';
import { withGenerations } from './run.ts';
import { readManifest, StageJob } from './stage-job.ts';

/** Of one piece of a stage's work. */
export interface Progress {
  /** The share of its items that are missing. */
  left: number;
  stored: Ref[];
}

export type PlannedStage = { name: string; uses: Uses; needs: string[]; notes: string[] } & (
  | { action: 'reuse'; end: StageProduct }
  | { action: 'run'; unit: string; total: number; pending: number; progress: Progress[] }
  /** Its key depends on results that do not exist yet. Items that turn out the same will still be reused. */
  | { action: 'wait'; after: string[] }
);

/** The results that a stage starts from. Undefined while any is missing. */
export function inputsOf({ needs }: ResolvedStage, results: Map<string, Ref>): Record<string, Ref> | undefined {
  const inputs = [...results].filter(([name]) => needs.includes(name));
  return needs.every((need) => results.has(need)) ? Object.fromEntries(inputs) : undefined;
}

/** The jobs of the stages whose inputs exist, and the ends of those that are finished. It changes nothing. */
async function survey(store: Store, experiment: Experiment) {
  await store.id();
  const results = new Map<string, Ref>();
  const reached = new Map<string, { job: StageJob; end?: StageProduct }>();
  for (const stage of experiment.stages) {
    const inputs = inputsOf(stage, results);
    if (!inputs) continue;
    const job = await StageJob.create(store, experiment, stage.name, inputs);
    const end = await job.reused();
    reached.set(stage.name, { job, end });
    if (end) results.set(stage.name, end.ref);
  }
  return { results, reached };
}

export const finishedStages = async (store: Store, experiment: Experiment): Promise<Map<string, Ref>> =>
  (await survey(store, experiment)).results;

/** Of a recipe as it was just read. */
export async function finishedManifests(store: Store, experiment: Experiment): Promise<Map<string, Manifest>> {
  const manifests = new Map<string, Manifest>();
  for (const [name, ref] of await finishedStages(store, await withGenerations(store, experiment)))
    manifests.set(name, await readManifest(store, ref));
  return manifests;
}

/** What a run would do. */
export async function plan(store: Store, experiment: Experiment): Promise<PlannedStage[]> {
  const { results, reached } = await survey(store, experiment);
  return mapLimit(experiment.stages, 1, async ({ name, uses, needs }): Promise<PlannedStage> => {
    const { job, end } = reached.get(name) ?? {};
    const stage = { name, uses, needs };
    if (!job) return { ...stage, notes: [], action: 'wait', after: needs.filter((need) => !results.has(need)) };
    if (end) return { ...stage, notes: job.reuseNotes, action: 'reuse', end };
    const { unit, total } = job.size();
    if (await job.isUnbegun()) return { ...stage, notes: [], action: 'run', unit, total, pending: total, progress: [] };
    const missing = await job.pending();
    const pending = missing.flat().length;
    const progress = job.work().map(({ items }, at) => {
      const absent = new Set(missing[at]);
      return { left: absent.size / (items.length || 1), stored: items.filter((_, index) => !absent.has(index)) };
    });
    return { ...stage, notes: pending < total ? job.reuseNotes : [], action: 'run', unit, total, pending, progress };
  });
}
