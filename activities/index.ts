import { ApplicationFailure, Context } from '@temporalio/activity';
import { sharedSignal } from '../engine/async.ts';
import { FatalError, messageOf, UsageError } from '../engine/errors.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import type { StageEvent } from '../engine/runs/events.ts';
import type { Executor, WorkRequest } from '../engine/runs/executor.ts';
import { despiteFullDisk } from '../engine/runs/full-disk.ts';
import type { Config, Control, RunOutline, RunRef, StageEnd, StageRef } from '../engine/runs/results.ts';
import { beginRun, closeRun, keepGenerations, outline, readExperiment, withGenerations } from '../engine/runs/run.ts';
import { RunWatcher } from '../engine/runs/status.ts';
import type { Store } from '../engine/store/store.ts';
import type { ExperimentInput } from '../workflows/experiment.ts';
import { Tries } from './tries.ts';

/** Cancellation reaches an activity in the reply to a heartbeat, so this is also how late it can be. */
export const HEARTBEAT_MS = 3_000;

/** After this many tries, an error that nothing explains costs only the item that it came from. */
const TRIES_BEFORE_LOSS = 3;

/** Heartbeats while `body` runs, hands it the cancellation, and marks the failures that no retry can mend. */
function activity<Input, Output>(body: (input: Input, signal: AbortSignal, tries: Tries) => Promise<Output>) {
  return async (input: Input): Promise<Output> => {
    const context = Context.current();
    const signal = sharedSignal(context.cancellationSignal);
    const tries = new Tries(context.info);
    const heartbeats = setInterval(() => context.heartbeat(tries.mark), heartbeatInterval(context));
    try {
      return await body(input, signal, tries);
    } catch (error) {
      context.heartbeat(tries.mark);
      if (signal.aborted) return await context.cancelled;
      throw isFinal(error) ? ApplicationFailure.nonRetryable(error.message, error.name) : error;
    } finally {
      clearInterval(heartbeats);
    }
  };
}

const heartbeatInterval = ({ info }: Context) => Math.min(HEARTBEAT_MS, (info.heartbeatTimeoutMs || Infinity) / 4);

const isFinal = (error: unknown): error is Error => error instanceof FatalError || error instanceof UsageError;

export function createActivities(store: Store, executor: Executor, config: Config) {
  /** An activity that writes to the store, and pauses its stage while that is full. */
  const writing = <Input extends { run: RunRef; stage?: string }, Output>(body: (input: Input) => Promise<Output>) =>
    activity((input: Input & { patience_s: number }, signal) => {
      const { run, stage = '', patience_s } = input;
      const hold = (detail?: string) => executor.emit({ run, stage }, { event: 'hold', detail });
      return despiteFullDisk(() => body(input), { ...config.outages, patience_s, signal, hold });
    });

  return {
    /** `tmax run` has loaded the recipe already, to report its faults itself, and passes `run`. */
    openRun: activity(async (input: Partial<ExperimentInput>): Promise<RunOutline> => {
      const { recipe, set } = input;
      if (typeof recipe !== 'string')
        throw new UsageError('The input must be like {"recipe": "/path/to/recipe.yaml"}.');
      const run = input.run ?? (await beginRun(store, await withGenerations(store, await loadRecipe({ recipe, set }))));
      const experiment = await readExperiment(store, run);
      await keepGenerations(store, experiment);
      return outline(run, experiment, config, input);
    }),

    prepareStage: writing((stage: StageRef) => executor.prepare(stage)),

    /** Temporal would try it for ever. It gives up by itself, after `tries` in a row that got no further. */
    performWork: activity(async (request: WorkRequest & { tries: number }, signal, tries) => {
      if (tries.fruitless > request.tries)
        throw new FatalError(`Workers died or fell silent on this work, and ${request.tries} tries got no further.`);
      const isLastChance = tries.fruitless >= TRIES_BEFORE_LOSS;
      const onEvent = (event: StageEvent) => tries.note(event);
      return executor.perform(request, { signal, isLastChance, onEvent }).catch(async (error) => {
        if (signal.aborted || isFinal(error)) throw error;
        if (tries.fruitless >= request.tries) throw new FatalError(messageOf(error));
        await executor.emit(request, { event: 'retry', detail: messageOf(error) });
        throw error;
      });
    }),

    finishStage: writing((stage: StageRef) => executor.finish(stage)),

    report: activity(({ event, ...where }: { run: RunRef; stage: string; event: StageEvent }) =>
      executor.emit(where, event),
    ),

    recordControl: writing(({ run, control }: { run: RunRef; control: Control }) => executor.control(run, control)),

    /** Runs until its workflow closes. */
    async progress(run: RunRef): Promise<void> {
      const context = Context.current();
      const watcher = await RunWatcher.open(store, run);
      for (;;) {
        await watcher.read();
        context.heartbeat(await watcher.status());
        await context.sleep(heartbeatInterval(context));
      }
    },

    closeRun: writing(({ run, ends }: { run: RunRef; ends: Record<string, StageEnd> }) => closeRun(store, run, ends)),
  };
}

export type Activities = ReturnType<typeof createActivities>;
