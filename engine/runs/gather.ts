import { messageOf } from '../errors.ts';
import type { Experiment } from '../recipe/load.ts';
import type { Store } from '../store/store.ts';
import { Executor } from './executor.ts';
import type { RunResult, StageEnd, StageProduct, StageRef } from './results.ts';
import { beginRun, closeRun, keepGenerations } from './run.ts';

/**
 * Runs a recipe that leaves nothing to schedule: each stage is reused, or has all its items and needs only stages
 * that are. A new filter or analysis of stored tasks is such a one, and often takes less than Temporal's start.
 */
export async function gatherRun(
  store: Store,
  experiment: Experiment,
  reused: Record<string, StageProduct>,
): Promise<RunResult> {
  const run = await beginRun(store, experiment);
  await keepGenerations(store, experiment);
  const executor = new Executor(store);
  const ends: [string, StageEnd][] = [];
  for (const { name, needs } of experiment.stages) {
    const inputs = Object.fromEntries(needs.map((need) => [need, (reused[need] as StageProduct).ref]));
    ends.push([name, await gather(executor, { run, stage: name, inputs })]);
  }
  return closeRun(store, run, Object.fromEntries(ends));
}

async function gather(executor: Executor, stage: StageRef): Promise<StageEnd> {
  try {
    const prepared = await executor.prepare(stage);
    return Array.isArray(prepared) ? await executor.finish(stage) : prepared;
  } catch (error) {
    await executor.emit(stage, { event: 'end', status: 'failed', reused: false, detail: messageOf(error) });
    return { status: 'failed', error: messageOf(error) };
  }
}
