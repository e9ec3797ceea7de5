import {
  ApplicationFailure,
  condition,
  defineQuery,
  defineSignal,
  defineUpdate,
  log,
  rootCause,
  setCurrentDetails,
  setHandler,
} from '@temporalio/workflow';
import type { Control, RunRef, StageEnd } from '../engine/runs/results.ts';
import { MAX_CONCURRENCY } from '../schemas/limits.ts';

export interface RunState extends Partial<Control> {
  /** Which folder of the store it writes to; null until it has read its recipe. */
  run: RunRef | null;
  ended: Record<string, StageEnd>;
}

export const statusQuery = defineQuery<RunState>('status');
// Signals are kept for a run that has no worker. An update needs one, but can refuse a bad value.
export const pauseSignal = defineSignal('pause');
export const resumeSignal = defineSignal('resume');
export const concurrencyUpdate = defineUpdate<number, [number]>('concurrency');

/** Lets a user read and change `state`. */
export function acceptControl(state: RunState): void {
  setHandler(statusQuery, () => state);
  setHandler(pauseSignal, () => void Object.assign(state, { paused: true }));
  setHandler(resumeSignal, () => void Object.assign(state, { paused: false }));
  setHandler(concurrencyUpdate, (concurrency) => Object.assign(state, { concurrency }).concurrency, {
    validator(concurrency) {
      if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > MAX_CONCURRENCY)
        throw ApplicationFailure.nonRetryable(`The concurrency must be a whole number from 1 to ${MAX_CONCURRENCY}.`);
    },
  });
}

/** Shows each change in Temporal's UI, and hands it to `record`, in order. It never returns. */
export async function followControl(
  live: Control,
  initial: Control,
  record: (control: Control) => Promise<void>,
): Promise<never> {
  for (let { paused, concurrency } = initial; ; ) {
    setCurrentDetails(`${paused ? '**Paused**' : 'Running'}, with a concurrency of ${concurrency}.`);
    await condition(() => live.paused !== paused || live.concurrency !== concurrency);
    ({ paused, concurrency } = live);
    await record({ paused, concurrency }).catch((error) => log.error(`A change is not recorded: ${rootCause(error)}`));
  }
}
