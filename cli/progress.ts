import { createLogUpdate } from 'log-update';
import type { LoggedEvent } from '../engine/runs/events.ts';
import { decimal, duration, plain, table } from './output.ts';

const BAR_WIDTH = 24;
const PLAIN_INTERVAL_MS = 10_000;
const MAX_WARNINGS = 20;

interface Row {
  name: string;
  state: string;
  unit: string;
  total: number;
  done: number;
  /** What was done already when the clock started, and so says nothing about the rate. */
  head_start: number;
  started: number;
  ended?: number;
  scores: { sum: number; count: number };
  detail: string;
  printed: { at: number; done?: number; state?: string };
}

/** Live progress on standard error: redrawn bars on a terminal, and an occasional plain line anywhere else. */
export class Progress {
  readonly #rows = new Map<string, Row>();
  readonly #redraw = process.stderr.isTTY ? createLogUpdate(process.stderr) : undefined;
  readonly #warned = new Set<string>();

  constructor(stages: string[]) {
    for (const name of stages) {
      const counts = { total: 0, done: 0, head_start: 0, started: 0, scores: { sum: 0, count: 0 } };
      this.#rows.set(name, {
        name,
        state: 'waiting',
        unit: '',
        detail: '',
        printed: { at: 0, state: 'waiting' },
        ...counts,
      });
    }
  }

  update(events: LoggedEvent[]): void {
    for (const event of events) this.#apply(event, this.#rows.get(event.stage) as Row);
    const rows = [...this.#rows.values()];
    if (this.#redraw) {
      this.#redraw(table(rows.map((row) => [row.name, bar(row), ...describe(row)])));
      return;
    }
    for (const row of rows) {
      const { at, done, state } = row.printed;
      if (state === row.state && (row.state !== 'running' || done === row.done || Date.now() - at < PLAIN_INTERVAL_MS))
        continue;
      row.printed = { at: Date.now(), done: row.done, state: row.state };
      console.log(`${row.name}: ${describe(row).filter(Boolean).join(', ')}`);
    }
  }

  say(line: string): void {
    this.#redraw?.clear();
    console.log(plain(line));
  }

  [Symbol.dispose](): void {
    this.#redraw?.done();
  }

  #apply(event: LoggedEvent, row: Row): void {
    switch (event.event) {
      case 'start':
        Object.assign(row, {
          state: 'running',
          unit: event.unit,
          total: event.total,
          done: event.done,
          head_start: event.done,
          started: event.time,
        });
        break;
      case 'item':
        row.done++;
        if (event.score === undefined) break;
        row.scores = { sum: row.scores.sum + event.score, count: row.scores.count + 1 };
        row.detail = `reward ${(row.scores.sum / row.scores.count).toFixed(2)}`;
        break;
      case 'step': {
        const { loss, mean_reward } = event.metrics;
        if (row.unit !== 'steps') Object.assign(row, { unit: 'steps', head_start: event.step });
        Object.assign(row, { total: event.steps, done: event.step });
        if (mean_reward !== undefined) row.detail = `reward ${mean_reward.toFixed(2)}`;
        else if (loss !== undefined) row.detail = `loss ${decimal(loss)}`;
        break;
      }
      case 'lost':
        if (event.item) row.done++;
        this.#warn(`${row.name}: lost: ${event.detail}`);
        break;
      case 'retry':
        this.#warn(`${row.name}: trying again after: ${event.detail}`);
        break;
      case 'note':
        this.#warn(`${row.name}: ${event.detail}`);
        break;
      case 'end':
        Object.assign(row, { state: event.reused ? 'reused' : event.status, ended: event.time });
    }
  }

  #warn(line: string): void {
    if (this.#warned.has(line) || this.#warned.size >= MAX_WARNINGS) return;
    this.#warned.add(line);
    this.say(line);
  }
}

function bar({ state, done, total }: Row): string {
  const share = state === 'done' || state === 'reused' ? 1 : Math.min(1, done / (total || 1));
  return '█'.repeat(Math.round(share * BAR_WIDTH)).padEnd(BAR_WIDTH, '░');
}

function describe({ state, unit, total, done, head_start, started, ended, detail }: Row): string[] {
  if (!started) return [state];
  const elapsed_s = ((ended ?? Date.now()) - started) / 1000;
  const rate = (done - head_start) / elapsed_s;
  const count = unit === 'model' ? '' : `${Math.min(done, total)}/${total} ${unit}`;
  const pace = rate > 0 ? `${rate.toPrecision(2)}/s, ${duration(Math.max(0, total - done) / rate)} left` : 'starting';
  return [count, ended ? `${state} in ${duration(elapsed_s)}` : pace, detail];
}
