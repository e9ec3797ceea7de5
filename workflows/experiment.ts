import {
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  condition,
  defineQuery,
  executeChild,
  isCancellation,
  rootCause,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { RecipeRequest } from '../engine/recipe/load.ts';
import type { RunOutline, RunRef, RunResult, StageEnd } from '../engine/runs/results.ts';
import { on } from './activities.ts';
import { stage } from './stage.ts';

export interface ExperimentInput extends RecipeRequest {
  /** Set by `tmax run`, which has saved the resolved recipe already. */
  run?: RunRef;
  /** History events after which a shard continues as new. */
  history_limit?: number;
}

/** Which run folder this workflow writes to; null until it has read its recipe. */
export const runQuery = defineQuery<RunRef | null>('run');

/** Runs a recipe. Each stage starts as soon as those that it needs have ended, and a failure stops only what needs it. */
export async function experiment(input: ExperimentInput): Promise<RunResult> {
  let run = input?.run ?? null;
  setHandler(runQuery, () => run);
  const { stages, concurrency, ...opened } = await on('workflows').openRun(input ?? {});
  run = opened;

  const ends: Record<string, StageEnd> = Object.create(null);
  const runStage = async ({ name, needs }: RunOutline['stages'][number]): Promise<StageEnd> => {
    try {
      await condition(() => needs.every((need) => need in ends));
      const inputs: Record<string, string> = {};
      for (const need of needs) {
        const end = ends[need] as StageEnd;
        if ('error' in end) return { status: 'cancelled', error: `It needs ${need}, which did not finish.` };
        inputs[need] = end.ref;
      }
      return await executeChild(stage, {
        workflowId: `${workflowInfo().workflowId}/${name}`,
        args: [{ ref: { run: opened, stage: name, inputs }, concurrency, history_limit: input.history_limit }],
      });
    } catch (error) {
      if (isCancellation(error)) return { status: 'cancelled', error: 'The run was cancelled.' };
      return { status: 'failed', error: rootCause(error) ?? String(error) };
    }
  };
  await Promise.all(
    stages.map(async (outline) => {
      const end = await runStage(outline);
      ends[outline.name] = end;
      if (end.status !== 'failed') return;
      await CancellationScope.nonCancellable(() =>
        on('workflows').reportStop({ run: opened, stage: outline.name, status: end.status }),
      );
    }),
  );

  const result = await CancellationScope.nonCancellable(() => on('workflows').closeRun({ run: opened, ends }));
  if (result.status === 'done') return result;
  if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The run was cancelled.');
  const reasons = Object.entries(result.stages)
    .filter(([, { status }]) => status === result.status)
    .map(([name, { error, notes }]) => `${name}: ${error ?? notes?.[0]}`);
  throw ApplicationFailure.nonRetryable(`The run is ${result.status}. ${reasons.join(' ')}`, result.status, result);
}
