import { ApplicationFailure, Context } from '@temporalio/activity';
import { sharedSignal } from '../engine/async.ts';
import { FatalError, messageOf, UsageError } from '../engine/errors.ts';
import { loadRecipe, type RecipeRequest } from '../engine/recipe/load.ts';
import { Executor, type WorkRequest } from '../engine/runs/executor.ts';
import type { RunRef, StageEnd, StageRef } from '../engine/runs/results.ts';
import { beginRun, keepGenerations, outline, readExperiment, runResult, withGenerations } from '../engine/runs/run.ts';
import type { Store } from '../engine/store/store.ts';
import { fanOut, retry, timeouts } from '../temporal.config.ts';

/** Heartbeats while `body` runs, hands it the cancellation, and marks the failures that no retry can mend. */
function activity<Input, Output>(body: (input: Input, signal: AbortSignal) => Promise<Output>) {
  return async (input: Input): Promise<Output> => {
    const context = Context.current();
    const signal = sharedSignal(context.cancellationSignal);
    const heartbeats = setInterval(() => context.heartbeat(), timeouts.heartbeatIntervalMs);
    try {
      return await body(input, signal);
    } catch (error) {
      if (signal.aborted) return await context.cancelled;
      throw isFinal(error) ? ApplicationFailure.nonRetryable(error.message, error.name) : error;
    } finally {
      clearInterval(heartbeats);
    }
  };
}

const isFinal = (error: unknown): error is Error => error instanceof FatalError || error instanceof UsageError;

export function createActivities(store: Store) {
  const executor = new Executor(store);
  return {
    /** `tmax run` has loaded the recipe already, to report its faults itself, and passes `run`. */
    openRun: activity(async (input: Partial<RecipeRequest> & { run?: RunRef }) => {
      const { recipe, set } = input;
      if (typeof recipe !== 'string')
        throw new UsageError('The input must be like {"recipe": "/path/to/recipe.yaml"}.');
      const run = input.run ?? (await beginRun(store, await withGenerations(store, await loadRecipe({ recipe, set }))));
      const experiment = await readExperiment(store, run);
      await keepGenerations(store, experiment);
      return outline(run, experiment);
    }),

    prepareStage: activity((stage: StageRef) => executor.prepare(stage)),

    performWork: activity((request: WorkRequest, signal) =>
      executor.perform(request, signal, fanOut.batchMs).catch(async (error) => {
        const willRetry = !signal.aborted && !isFinal(error) && Context.current().info.attempt < retry.maximumAttempts;
        if (willRetry) await executor.emit(request, { event: 'retry', detail: messageOf(error) });
        throw error;
      }),
    ),

    finishStage: activity((stage: StageRef) => executor.finish(stage)),

    reportStop: activity(({ run, stage, status }: { run: RunRef; stage: string; status: StageEnd['status'] }) =>
      executor.emit({ run, stage }, { event: 'end', status, reused: false }),
    ),

    closeRun: activity(async ({ run, ends }: { run: RunRef; ends: Record<string, StageEnd> }) => {
      const result = await runResult(store, await readExperiment(store, run), ends);
      await store.commitJson(`${run.folder}/result.json`, result);
      return result;
    }),
  };
}

export type Activities = ReturnType<typeof createActivities>;
