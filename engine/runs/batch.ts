import { hostname } from 'node:os';
import { outages } from '../../temporal.config.ts';
import type { Lost } from '../agent/outcome.ts';
import { AccessError, BudgetSpent, FatalError, isFullDisk, messageOf, Outage } from '../errors.ts';
import { PASSING_FAULT } from '../sandbox/image-memo.ts';
import type { StageEvent } from './events.ts';
import type { Performed } from './results.ts';

/** Enough to act on, and little enough for history to hold one per lane. */
const MAX_REASON_CHARS = 400;

const brief = (reason: string) => (reason.length > MAX_REASON_CHARS ? `${reason.slice(0, MAX_REASON_CHARS)}…` : reason);

/** Whether an outage would explain it. A bad task can fail in the same words, so only a run of these means one. */
const isSuspect = ({ cause, detail }: Lost) =>
  cause === 'model' || cause === 'sandbox' || (cause === 'image' && PASSING_FAULT.test(detail));

/** What one activity has to tell its shard. */
export class Batch {
  readonly report: Performed = { performed: 0, made: 0, suspects: [] };
  /** That of the item under way. */
  position = 0;
  readonly #isWhole: boolean;
  readonly #onEvent: (event: StageEvent) => void;
  readonly #lostInARow = new Set<string>();

  /** The shard sees none of the items of work that is one activity, so that is watched for an outage here. */
  constructor(isWhole: boolean, onEvent: (event: StageEvent) => void) {
    this.#onEvent = onEvent;
    this.#isWhole = isWhole;
  }

  noteEvent(event: StageEvent): void {
    this.#onEvent(event);
    if (event.event !== 'item' && !(event.event === 'step' && Object.keys(event.metrics).length > 0)) return;
    this.report.made++;
    this.#lostInARow.clear();
  }

  noteLoss(task: string, lost: Lost, isFirstLoss: boolean): void {
    if (!isSuspect(lost)) this.report.made++;
    else if (!this.#isWhole) this.report.suspects.push({ position: this.position, task, reason: brief(lost.detail) });
    else if (isFirstLoss && this.#lostInARow.add(task).size >= outages.tasks_in_a_row)
      throw new Outage(lost.cause, lost.detail);
  }

  /** Whether the error is one that would stop any item, and that waiting or a higher budget can mend. */
  noteError(error: unknown): boolean {
    // Work that is one activity has too few tasks that can run, and no wait mends that.
    if (error instanceof Outage && error.source === 'task') throw new FatalError(error.message);
    if (error instanceof BudgetSpent) this.report.stop = error.message;
    else if (error instanceof Outage) this.report.blocked = brief(error.message);
    else if (error instanceof AccessError || isFullDisk(error))
      this.report.blocked = `${brief(messageOf(error))} (on ${hostname()})`;
    else return false;
    return true;
  }
}
