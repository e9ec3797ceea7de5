import type { Performed, Suspect, Tuning } from '../engine/runs/results.ts';
import { type Backlog, itemAt, sizeOf, take } from './backlog.ts';

export interface BreakerState {
  /** Items lost to what may be an outage, unless something that was started after them has worked. */
  suspects: Suspect[];
  /** Items that have gone back to the backlog once with no outage proved. */
  retried: number[];
  has_worked: boolean;
  /** Set while the shard only probes. One failure proves the outage. */
  trip?: {
    reason: string;
    since: number;
    failures: number;
    /** The last probe's item had been made already, so the next is the first in line, and is dropped if it has too. */
    is_in_turn?: boolean;
  };
}

/**
 * Tells an outage from bad tasks, which fail in the same words. After losses on several tasks in a row it trips,
 * and the shard tries one item at a time, picked at random: in an outage that one fails too.
 */
export class Breaker {
  readonly state: BreakerState;
  readonly #backlog: Backlog;
  readonly #tuning: Tuning;

  constructor(
    backlog: Backlog,
    tuning: Tuning,
    state: BreakerState = { suspects: [], retried: [], has_worked: false },
  ) {
    this.state = state;
    this.#backlog = backlog;
    this.#tuning = tuning;
  }

  /** `earlier` is what `suspects` was when the batch started. */
  afterBatch(positions: number[], { performed, made, suspects, blocked }: Performed, earlier: Suspect[]): void {
    const { state } = this;
    const settled = positions.slice(0, performed - suspects.length);
    state.retried = state.retried.filter((position) => !settled.includes(position));
    state.suspects = [...state.suspects, ...suspects];
    state.has_worked ||= made > 0;
    if (made > 0 && !state.trip) this.#clear(earlier, false);
    if (blocked) this.#fail(blocked, 1);
    else if (new Set(state.suspects.map(({ task }) => task)).size >= this.#tuning.outages.tasks_in_a_row)
      this.#fail((state.suspects.at(-1) as Suspect).reason, 0);
  }

  /** The item stays where it is. If the probe makes it, it is skipped when its turn comes. */
  pickProbe(): number {
    const { suspects, trip } = this.state;
    const size = sizeOf(this.#backlog);
    const place = trip?.is_in_turn ? 0 : Math.floor(Math.random() * (size || suspects.length));
    return size > 0 ? itemAt(this.#backlog, place) : (suspects[place] as Suspect).position;
  }

  afterProbe(position: number, { performed, made, suspects, blocked }: Performed): void {
    const { state } = this;
    const { failures = 0, reason = '' } = state.trip ?? {};
    if (performed === 0 || suspects.length > 0) {
      this.#fail(blocked ?? suspects[0]?.reason ?? reason, failures + 1);
      // Work that is one activity may have run for days before this failure, which is then a new outage.
      if (made > 0) Object.assign(state, { has_worked: true, trip: { ...state.trip, since: Date.now(), failures: 1 } });
    } else if (made > 0) {
      this.#clear(state.suspects, failures > 0);
      state.trip = undefined;
    } else this.#passOver(position);
  }

  /** Seconds until the next probe, or undefined when it is time to give up. */
  nextWait(): number | undefined {
    const { trip, has_worked } = this.state;
    if (!trip?.failures || trip.is_in_turn) return 0;
    const { outages, patience } = this.#tuning;
    const at_end_s = sizeOf(this.#backlog) > 0 ? Number.POSITIVE_INFINITY : outages.wait_at_end_s;
    const patience_s = Math.min(has_worked ? patience.outage_s : patience.at_start_s, at_end_s);
    const left_s = patience_s - (Date.now() - trip.since) / 1000;
    if (left_s <= 0) return undefined;
    return Math.min(outages.first_wait_s * 2 ** (trip.failures - 1), outages.longest_wait_s, left_s);
  }

  /** Services work. What an outage lost is always started again; anything else gets one more try. */
  #clear(suspects: Suspect[], wasOutage: boolean): void {
    const { state } = this;
    const cleared = new Set(suspects);
    const retried = new Set(state.retried);
    for (const { position } of state.suspects.filter((suspect) => cleared.has(suspect))) {
      if (!wasOutage && retried.delete(position)) continue;
      if (!wasOutage) retried.add(position);
      this.#backlog.handed_back.push(position);
    }
    state.suspects = state.suspects.filter((suspect) => !cleared.has(suspect));
    Object.assign(state, { retried: [...retried], has_worked: true });
  }

  /** An earlier probe or another run has made the item, which says nothing of the services. */
  #passOver(made: number): void {
    const { state } = this;
    if (sizeOf(this.#backlog) > 0 && itemAt(this.#backlog, 0) === made) take(this.#backlog, 1);
    state.suspects = state.suspects.filter(({ position }) => position !== made);
    const hasItems = sizeOf(this.#backlog) + state.suspects.length > 0;
    state.trip = state.trip && hasItems ? { ...state.trip, is_in_turn: true } : undefined;
  }

  #fail(reason: string, failures: number): void {
    const { trip = { since: Date.now(), failures } } = this.state;
    this.state.trip = { reason, since: trip.since, failures: Math.max(failures, trip.failures) };
  }
}
