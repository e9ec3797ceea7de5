import { appendFileSync, closeSync, openSync } from 'node:fs';
import { open, readdir } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, join } from 'node:path';
import { type Logger, pino } from 'pino';
import { isFullDisk } from '../errors.ts';
import type { Control, Status } from './results.ts';

export type StageEvent =
  | { event: 'start'; unit: string; total: number; done: number }
  | { event: 'item'; task?: string; item?: string; score?: number }
  | { event: 'lost'; task?: string; item?: string; detail: string }
  | { event: 'step'; step: number; steps: number; metrics: Record<string, number> }
  | { event: 'retry'; detail: string }
  | { event: 'note'; detail: string }
  /** The stage waits for this reason. With none, it goes on. */
  | { event: 'hold'; detail?: string }
  /** For the whole run, so it has an empty stage. */
  | ({ event: 'control' } & Control)
  | { event: 'end'; status: Status; reused: boolean; ref?: string; detail?: string };

export type LoggedEvent = StageEvent & { stage: string; time: number };

const SUFFIX = '.events.jsonl';
/** It cannot occur in a string, whose quotes are escaped. */
const LINE_START = '{"level":';

export function logEvent(logger: Logger, stage: string, event: StageEvent): void {
  const episode = 'item' in event && event.item?.startsWith('episodes/') ? basename(event.item) : undefined;
  logger['detail' in event && event.detail ? 'warn' : 'info']({ stage, episode, ...event });
}

/** A worker's log of one run. Each worker has a file of its own, because appends from two hosts do not interleave safely. */
export class EventLog {
  readonly #logger;
  #file?: number;

  constructor(folder: string, run: string) {
    const write = (line: string) => {
      try {
        this.#file ??= openSync(join(folder, `${hostname()}-${process.pid}${SUFFIX}`), 'a');
        appendFileSync(this.#file, line);
      } catch (error) {
        // A full disk must not hide the error that it causes elsewhere, and no result depends on the log.
        if (!isFullDisk(error)) throw error;
      }
    };
    this.#logger = pino({ base: { run } }, { write });
  }

  write(stage: string, event: StageEvent): void {
    logEvent(this.#logger, stage, event);
  }

  [Symbol.dispose](): void {
    if (this.#file !== undefined) closeSync(this.#file);
    this.#file = undefined;
  }
}

/** A full disk can cut a line short, and the next one is then written onto its end. */
function parseLine(line: string): LoggedEvent[] {
  try {
    return [JSON.parse(line.slice(Math.max(0, line.lastIndexOf(LINE_START))))];
  } catch {
    return [];
  }
}

/** Follows the logs of all of a run's workers. */
export class EventReader {
  readonly #folder: string;
  readonly #offsets = new Map<string, number>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  /** The events since the last call, in order of time. */
  async read(): Promise<LoggedEvent[]> {
    const names = (await readdir(this.#folder)).filter((name) => name.endsWith(SUFFIX));
    const lines = await Promise.all(names.map((name) => this.#newLines(name)));
    return lines
      .flat()
      .flatMap(parseLine)
      .sort((a, b) => a.time - b.time);
  }

  async #newLines(name: string): Promise<string[]> {
    const position = this.#offsets.get(name) ?? 0;
    await using file = await open(join(this.#folder, name));
    const { buffer, bytesRead } = await file.read({
      buffer: Buffer.alloc((await file.stat()).size - position),
      position,
    });
    const whole = buffer.subarray(0, bytesRead).lastIndexOf('\n') + 1;
    this.#offsets.set(name, position + whole);
    return buffer.toString('utf8', 0, whole).split('\n').slice(0, -1);
  }
}
