import type { Info } from '@temporalio/activity';
import type { StageEvent } from '../engine/runs/events.ts';

/**
 * Counts an activity's tries since it last got further. Temporal counts from the first, and work that lasts for
 * days outlives any fixed number of workers.
 */
export class Tries {
  /** The last try that got further, and the furthest step. Heartbeats hand it on to the next try. */
  readonly mark: { attempt: number; step: number };
  readonly #attempt: number;

  constructor({ attempt, heartbeatDetails }: Info) {
    this.mark = { attempt: 0, step: 0, ...heartbeatDetails };
    this.#attempt = attempt;
  }

  /** This one included, until it gets further. */
  get fruitless(): number {
    return this.#attempt - this.mark.attempt;
  }

  /** Steps since the checkpoint are trained again on every try, so only a new one counts. */
  note(event: StageEvent): void {
    const isNewStep = event.event === 'step' && event.step > this.mark.step;
    if (isNewStep) this.mark.step = event.step;
    if (isNewStep || event.event === 'item') this.mark.attempt = this.#attempt;
  }
}
