import type { Uses } from '../../schemas/stages/index.ts';
import type { Experiment } from '../recipe/load.ts';
import type { Ref, Store } from '../store/store.ts';
import type { StageEnd } from './results.ts';
import { StageJob } from './stage-job.ts';

/** Of one piece of a stage's work. */
export interface Progress {
  /** The share of its items that are missing. */
  left: number;
  stored: Ref[];
}

export type PlannedStage = { name: string; uses: Uses; needs: string[]; notes: string[] } & (
  | { action: 'reuse'; end: StageEnd }
  | { action: 'run'; unit: string; total: number; pending: number; progress: Progress[] }
  /** Its key depends on results that do not exist yet. Items that turn out the same will still be reused. */
  | { action: 'wait'; after: string[] }
);

/** What a run would do. It reads the store and changes nothing. */
export async function plan(store: Store, experiment: Experiment): Promise<PlannedStage[]> {
  await store.id();
  const results = new Map<string, Ref>();
  const planned: PlannedStage[] = [];
  for (const { name, uses, needs } of experiment.stages) {
    const after = needs.filter((need) => !results.has(need));
    if (after.length > 0) {
      planned.push({ name, uses, needs, notes: [], action: 'wait', after });
      continue;
    }
    const inputs = Object.fromEntries([...results].filter(([need]) => needs.includes(need)));
    const job = await StageJob.create(store, experiment, name, inputs);
    const end = await job.reused();
    if (end) {
      results.set(name, end.ref);
      planned.push({ name, uses, needs, notes: job.reuseNotes, action: 'reuse', end });
      continue;
    }
    const { unit, total } = job.size();
    const missing = await job.pending();
    const pending = missing.flat().length;
    const progress = job.work().map(({ items }, at) => {
      const absent = new Set(missing[at]);
      return { left: absent.size / (items.length || 1), stored: items.filter((_, index) => !absent.has(index)) };
    });
    const notes = pending < total ? job.reuseNotes : [];
    planned.push({ name, uses, needs, notes, action: 'run', unit, total, pending, progress });
  }
  return planned;
}
