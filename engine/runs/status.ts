import { lookup } from '../collections.ts';
import type { Experiment } from '../recipe/load.ts';
import type { Store } from '../store/store.ts';
import { spending } from './budget.ts';
import { EventReader, type LoggedEvent } from './events.ts';
import type { Control, RunRef, RunResult, Status } from './results.ts';
import { readExperiment } from './run.ts';

export interface StageStatus {
  status: Status | 'waiting' | 'running' | 'paused' | 'reused' | 'stopped';
  /** Why it is paused, or did not finish. */
  reason?: string;
  unit?: string;
  total: number;
  done: number;
  /** Items whose last try was lost. */
  lost: number;
  mean_reward?: number;
  loss?: number;
  elapsed_s?: number;
  per_s?: number;
}

export const shareDone = ({ status, done, total }: StageStatus): number =>
  status === 'done' || status === 'reused' ? 1 : done / (total || 1);

export const secondsLeft = ({ total, done, lost, per_s = 0 }: StageStatus): number =>
  Math.max(0, total - done - lost) / per_s;

export interface RunStatus extends Control {
  name: string;
  spent_usd: number;
  budget_usd?: number;
  stages: Record<string, StageStatus>;
}

/** One stage's events, added up. */
class Tally {
  readonly #status: StageStatus = { status: 'waiting', total: 0, done: 0, lost: 0 };
  readonly #lost = new Set<string>();
  readonly #scores = { sum: 0, count: 0 };
  /** What was done already when the clock started, and so says nothing about the rate. */
  #headStart = 0;
  #started?: number;
  #ended?: number;

  apply(event: LoggedEvent): void {
    const status = this.#status;
    switch (event.event) {
      case 'start':
        Object.assign(status, { status: 'running', unit: event.unit, total: event.total, done: event.done });
        [this.#headStart, this.#started] = [event.done, event.time];
        break;
      case 'item':
        status.done = Math.min(status.done + 1, status.total);
        this.#lost.delete(event.item ?? '');
        if (event.score === undefined) break;
        this.#scores.sum += event.score;
        status.mean_reward = this.#scores.sum / ++this.#scores.count;
        break;
      case 'step': {
        const { loss = status.loss, mean_reward = status.mean_reward } = event.metrics;
        if (status.unit !== 'steps') this.#headStart = event.step;
        Object.assign(status, { unit: 'steps', total: event.steps, done: event.step, loss, mean_reward });
        break;
      }
      case 'lost':
        if (event.item) this.#lost.add(event.item);
        break;
      case 'hold':
        if (!this.#ended) Object.assign(status, { status: event.detail ? 'paused' : 'running', reason: event.detail });
        break;
      case 'end':
        Object.assign(status, { status: event.reused ? 'reused' : event.status, reason: event.detail });
        this.#ended = event.time;
    }
  }

  read(isPaused: boolean, now: number): StageStatus {
    const status = { ...this.#status, lost: this.#lost.size };
    if (isPaused && status.status === 'running') status.status = 'paused';
    if (!this.#started) return status;
    const elapsed_s = ((this.#ended ?? now) - this.#started) / 1000;
    return { ...status, elapsed_s, per_s: elapsed_s > 0 ? (status.done - this.#headStart) / elapsed_s : 0 };
  }
}

/** A run's progress, from the logs of all its workers. It needs no server. */
export class RunWatcher {
  /** When anything was last logged. */
  lastHeard = 0;
  readonly #store: Store;
  readonly #experiment: Experiment;
  readonly #events: EventReader;
  readonly #tallies: Map<string, Tally>;
  #control: Control;

  private constructor(store: Store, run: RunRef, experiment: Experiment) {
    this.#store = store;
    this.#experiment = experiment;
    this.#events = new EventReader(store.path(run.folder));
    this.#tallies = new Map(experiment.stages.map(({ name }) => [name, new Tally()]));
    this.#control = { paused: false, concurrency: experiment.sandbox.concurrency };
  }

  static async open(store: Store, run: RunRef): Promise<RunWatcher> {
    return new RunWatcher(store, run, await readExperiment(store, run));
  }

  /** Takes in the events since the last call, and returns them. */
  async read(): Promise<LoggedEvent[]> {
    const events = await this.#events.read();
    for (const event of events) {
      this.lastHeard = Math.max(this.lastHeard, event.time);
      if (event.event === 'control') this.#control = { paused: event.paused, concurrency: event.concurrency };
      else this.#tallies.get(event.stage)?.apply(event);
    }
    return events;
  }

  stages(now = Date.now()): Record<string, StageStatus> {
    return Object.fromEntries([...this.#tallies].map(([name, tally]) => [name, tally.read(this.#control.paused, now)]));
  }

  async status(now?: number): Promise<RunStatus> {
    const { name, budget_usd } = this.#experiment;
    const spent_usd = await spending(this.#store, name).total();
    return { name, ...this.#control, spent_usd, budget_usd, stages: this.stages(now) };
  }
}

/** The logs do not tell of a run that was killed, nor of one that needed no worker. */
export function settleStages({ stages }: RunStatus, result: RunResult | undefined, isOver: boolean): void {
  for (const [name, stage] of Object.entries(stages)) {
    const ended = lookup(result?.stages ?? {}, name);
    if (ended) stage.status = ended.reused ? 'reused' : ended.status;
    else if (isOver && ['running', 'paused'].includes(stage.status)) stage.status = 'stopped';
  }
}
