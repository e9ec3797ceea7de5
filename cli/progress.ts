import { createLogUpdate } from 'log-update';
import { decimal, duration } from '../engine/format.ts';
import type { LoggedEvent } from '../engine/runs/events.ts';
import { type StageStatus, secondsLeft, shareDone } from '../engine/runs/status.ts';
import { plain, table } from './output.ts';

const BAR_WIDTH = 24;
const PLAIN_INTERVAL_MS = 10_000;
const MAX_WARNINGS = 20;

/** Live progress on standard error: redrawn bars on a terminal, and an occasional plain line anywhere else. */
export class Progress {
  readonly #redraw = process.stderr.isTTY && process.env.TERM !== 'dumb' ? createLogUpdate(process.stderr) : undefined;
  readonly #warned = new Set<string>();
  readonly #printed = new Map<string, { at: number; done: number; status: string }>();

  update(events: LoggedEvent[], stages: Record<string, StageStatus>): void {
    for (const event of events) this.#mention(event);
    if (this.#redraw) {
      this.#redraw(frame(stages, process.stderr));
      return;
    }
    for (const [name, stage] of Object.entries(stages)) {
      const { at, done, status } = this.#printed.get(name) ?? { at: 0, done: 0, status: 'waiting' };
      const isDue = stage.status === 'running' && done !== stage.done && Date.now() - at >= PLAIN_INTERVAL_MS;
      if (status === stage.status && !isDue) continue;
      this.#printed.set(name, { ...stage, at: Date.now() });
      console.log(`${name}: ${describe(stage).filter(Boolean).join(', ')}`);
    }
  }

  say(line: string): void {
    this.#redraw?.clear();
    console.log(plain(line));
  }

  [Symbol.dispose](): void {
    this.#redraw?.done();
  }

  #mention(event: LoggedEvent): void {
    if (event.event === 'lost') this.#warn(`${event.stage}: lost: ${event.detail}`);
    if (event.event === 'retry') this.#warn(`${event.stage}: trying again after: ${event.detail}`);
    if (event.event === 'hold' && event.detail) this.say(`${event.stage}: paused until this is over: ${event.detail}`);
    if (event.event === 'control') this.say(event.paused ? 'Paused.' : `Running, ${event.concurrency} at once.`);
    if (event.event === 'note') this.#warn(event.stage ? `${event.stage}: ${event.detail}` : event.detail);
  }

  #warn(line: string): void {
    if (this.#warned.has(line) || this.#warned.size >= MAX_WARNINGS) return;
    this.#warned.add(line);
    this.say(line);
  }
}

/** What has scrolled off the screen cannot be redrawn, so a frame fits on it, and running stages get the room. */
function frame(stages: Record<string, StageStatus>, { rows, columns }: NodeJS.WriteStream): string {
  const entries = Object.entries(stages);
  const isActive = ({ status }: StageStatus) => Number(status === 'running' || status === 'paused');
  const room = Math.max(1, (rows || 24) - 2);
  const kept = new Set(entries.toSorted(([, a], [, b]) => isActive(b) - isActive(a)).slice(0, room));
  const lines = table(entries.filter((entry) => kept.has(entry)).map(progressRow)).split('\n');
  if (entries.length > room) lines.push(`and ${entries.length - room} more`);
  return lines.map((line) => line.slice(0, columns || undefined)).join('\n');
}

export const progressRow = ([name, stage]: [string, StageStatus]): string[] => [name, bar(stage), ...describe(stage)];

const bar = (stage: StageStatus) => '█'.repeat(Math.round(shareDone(stage) * BAR_WIDTH)).padEnd(BAR_WIDTH, '░');

function rate(per_s: number): string {
  const [value, unit] = per_s >= 0.5 ? [per_s, 's'] : per_s >= 1 / 60 ? [per_s * 60, 'min'] : [per_s * 3600, 'h'];
  return `${Number(value.toPrecision(2))}/${unit}`;
}

function describe(stage: StageStatus): string[] {
  const { status, unit, total, done, lost, elapsed_s, per_s, mean_reward, loss } = stage;
  if (elapsed_s === undefined) return [status];
  const count = unit === 'model' || total === 0 ? '' : `${done}/${total} ${unit}`;
  const pace = per_s ? `${rate(per_s)}, ${duration(secondsLeft(stage))} left` : `${duration(elapsed_s)} so far`;
  const state =
    status === 'running' ? pace : `${status} ${status === 'paused' ? 'after' : 'in'} ${duration(elapsed_s)}`;
  const score =
    mean_reward === undefined ? loss !== undefined && `loss ${decimal(loss)}` : `reward ${mean_reward.toFixed(2)}`;
  return [count, state, score || '', lost > 0 ? `${lost} lost` : ''];
}
