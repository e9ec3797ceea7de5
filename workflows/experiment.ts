import {
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  condition,
  isCancellation,
  rootCause,
  startChild,
  upsertMemo,
  workflowInfo,
} from '@temporalio/workflow';
import type { RecipeRequest } from '../engine/recipe/load.ts';
import type { Control, RunOutline, RunRef, RunResult, StageEnd } from '../engine/runs/results.ts';
import { retry, timeouts } from '../temporal.config.ts';
import { on } from './activities.ts';
import { withLanes } from './children.ts';
import { acceptControl, followControl, type RunState } from './control.ts';
import { showProgress } from './progress.ts';
import { stage } from './stage.ts';

export interface ExperimentInput extends RecipeRequest {
  /** Set by `tmax run`, which has saved the resolved recipe already. */
  run?: RunRef;
  /** Its workers live only as long as the `tmax run` that is waiting for it. */
  is_local?: boolean;
  /** History events after which a shard continues as new. */
  history_limit?: number;
}

/** Runs a recipe. Each stage starts as soon as those that it needs have ended, and a failure stops only what needs it. */
export async function experiment(input: ExperimentInput): Promise<RunResult> {
  const ends: Record<string, StageEnd> = Object.create(null);
  const state: RunState = { run: input?.run ?? null, ended: ends };
  acceptControl(state);
  const { run, stages, concurrency, tuning } = await on('workflows', { timeouts, retry }).openRun(input ?? {});
  const { recordControl, report, closeRun } = on('workflows', tuning);
  // The memo answers even when no worker is left to answer a query.
  upsertMemo({ run });

  const initial = { paused: false, concurrency };
  const live = Object.assign(state, { ...initial, ...state, run });
  const patience_s = tuning.patience.outage_s;
  const record = (control: Control) =>
    recordControl({ run, control, patience_s }).catch((error) => {
      const detail = `Work that is under way and \`tmax status\` have not learnt of the last change: ${rootCause(error)}`;
      return report({ run, stage: '', event: { event: 'note', detail } });
    });
  // Both last as long as the run, which does not depend on them.
  followControl(live, initial, record).catch(() => {});
  showProgress(run, tuning).catch(() => {});

  const runStage = async ({ name, needs }: RunOutline['stages'][number]): Promise<StageEnd> => {
    try {
      await condition(() => needs.every((need) => need in ends));
      const inputs: Record<string, string> = {};
      for (const need of needs) {
        const end = ends[need] as StageEnd;
        if ('error' in end) return { status: 'cancelled', error: `It needs ${need}, which did not finish.` };
        inputs[need] = end.ref;
      }
      const workflowId = `${workflowInfo().workflowId}/${name}`;
      return await withLanes(
        () => (live.paused ? 0 : live.concurrency),
        (lanes) => startChild(stage, { workflowId, args: [{ ref: { run, stage: name, inputs }, lanes, tuning }] }),
      );
    } catch (error) {
      if (isCancellation(error)) return { status: 'cancelled', error: 'The run was cancelled.' };
      return { status: 'failed', error: rootCause(error) ?? String(error) };
    }
  };
  await Promise.all(
    stages.map(async (outline) => {
      const end = await runStage(outline);
      ends[outline.name] = end;
      if (!('error' in end)) return;
      const event = { event: 'end', status: end.status, reused: false, detail: end.error } as const;
      await CancellationScope.nonCancellable(() => report({ run, stage: outline.name, event }));
    }),
  );

  const result = await CancellationScope.nonCancellable(() => closeRun({ run, ends, patience_s }));
  if (result.status === 'done') return result;
  if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('The run was cancelled.');
  const reasons = Object.entries(result.stages)
    .filter(([, { status }]) => status === result.status)
    .map(([name, { error, notes }]) => `${name}: ${error ?? notes?.[0]}`);
  throw ApplicationFailure.nonRetryable(`The run is ${result.status}. ${reasons.join(' ')}`, result.status, result);
}
