import {
  ApplicationFailure,
  CancellationScope,
  condition,
  continueAsNew,
  isCancellation,
  setCurrentDetails,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { Performed, StageRef, Tuning } from '../engine/runs/results.ts';
import type { Resource } from '../temporal.config.ts';
import { COUNTS_ITS_OWN_TRIES, on } from './activities.ts';
import { type Backlog, sizeOf, take } from './backlog.ts';
import { Breaker, type BreakerState } from './breaker.ts';
import { all, lanesSignal } from './children.ts';

/** Temporal advises no more pending activities than this in one workflow. */
const MAX_LANES = 500;
const EVENTS_PER_ACTIVITY = 6;

export interface ShardInput {
  ref: StageRef;
  work: number;
  resource: Resource;
  backlog: Backlog;
  /** Activities at once. Each has one sandbox open at a time. */
  lanes: number;
  tuning: Tuning;
  breaker?: BreakerState;
  /** Why it has said that the stage is paused. */
  announced?: string;
}

/** Keeps its lanes full until its items are done, and waits out outages. If the run must stop, it returns why. */
export async function shard(input: ShardInput): Promise<string | undefined> {
  const { ref, work, resource, backlog, tuning } = input;
  const breaker = new Breaker(backlog, tuning, input.breaker);
  const { state } = breaker;
  const running = new Set<Promise<void>>();
  let { lanes, announced } = input;
  let stop: string | undefined;
  let hasFailed = false;
  let hasPerformed = false;

  // Episodes that are under way finish. Training could go on for days, so a pause takes it back to its checkpoint.
  let interruptible: CancellationScope | undefined;
  setHandler(lanesSignal, (told) => {
    if (lanes === 0 && state.trip) state.trip.since = Date.now();
    lanes = told;
    if (lanes === 0 && resource === 'gpus') interruptible?.cancel();
  });
  const perform = async (positions: number[]): Promise<Performed | undefined> => {
    const request = { ...ref, work, positions, batch_s: tuning.fan_out.batch_s, tries: tuning.retry.attempts };
    interruptible = new CancellationScope();
    const performed = await interruptible
      .run(() => on(resource, tuning, COUNTS_ITS_OWN_TRIES).performWork(request))
      .catch((error) => {
        if (!isCancellation(error) || CancellationScope.current().consideredCancelled) throw error;
        return undefined;
      });
    hasPerformed = true;
    stop ??= performed?.stop;
    return performed;
  };

  const startBatch = () => {
    // Batches shrink as the end nears, so that all lanes finish together.
    const positions = take(backlog, Math.min(tuning.fan_out.max_batch, Math.ceil(sizeOf(backlog) / (2 * lanes))));
    const earlier = state.suspects;
    const batch = perform(positions).then((performed) => {
      backlog.handed_back.push(...positions.slice(performed?.performed ?? 0));
      if (performed) breaker.afterBatch(positions, performed, earlier);
      running.delete(batch);
    });
    running.add(batch);
    batch.catch(() => {
      hasFailed = true;
    });
  };

  const announce = async (reason?: string) => {
    if (Boolean(reason) === Boolean(announced)) return;
    announced = reason;
    setCurrentDetails(reason ? `Paused:\n\n    ${reason.replaceAll(/[\r\n]+/g, '\n    ')}` : '');
    await on('workflows', tuning).report({ ...ref, event: { event: 'hold', detail: reason } });
  };

  const probe = async (wait_s: number) => {
    if (wait_s > 0) await announce(state.trip?.reason);
    if (wait_s > 0 && (await condition(() => lanes === 0, Math.ceil(wait_s * 1000)))) return;
    // Work that is one activity is its own probe, and runs to its end if the outage is over.
    if (resource !== 'containers') await announce();
    const position = breaker.pickProbe();
    const performed = await perform([position]);
    if (performed) breaker.afterProbe(position, performed);
    if (!state.trip) await announce();
  };

  const isFull = () =>
    hasPerformed && workflowInfo().historyLength + EVENTS_PER_ACTIVITY * running.size >= tuning.fan_out.history_limit;
  const hasWork = () => state.trip !== undefined || sizeOf(backlog) > 0;
  const hasLane = () => (state.trip ? lanes > 0 : running.size < Math.min(lanes, MAX_LANES));
  const mustEnd = () => hasFailed || stop !== undefined || isFull() || (!hasWork() && running.size === 0);

  let gaveUp = false;
  try {
    while (!gaveUp) {
      await condition(() => mustEnd() || (hasWork() && hasLane()));
      if (mustEnd()) break;
      const wait_s = breaker.nextWait();
      if (!state.trip) startBatch();
      else if (wait_s !== undefined) await probe(wait_s);
      // Failures come sooner than results, and one of those under way may yet show that something works.
      else if (running.size > 0) await all([...running]);
      else gaveUp = true;
    }
  } finally {
    await all([...running]);
  }

  if (stop || !hasWork()) return stop;
  if (!gaveUp) return continueAsNew<typeof shard>({ ...input, lanes, breaker: state, announced });
  // If every item has been tried, the stage is incomplete. Otherwise what it has is too little to pass on.
  if (sizeOf(backlog) > 0) throw ApplicationFailure.nonRetryable(state.trip?.reason, 'Outage');
  return undefined;
}
