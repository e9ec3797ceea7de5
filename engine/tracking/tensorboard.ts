import { appendFile, mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import crc32c from 'crc-32/crc32c.js';
import { within } from '../async.ts';
import { messageOf } from '../errors.ts';
import { type Field, message } from '../protobuf.ts';
import { curves, FLUSH_SECONDS, type TrackedRun, type Tracker } from './run.ts';

/** One writer's file in a run's folder. TensorBoard joins the files of a folder in the order of their names. */
export class EventFile implements Tracker {
  readonly #run: TrackedRun;
  #path = '';
  #lastStep = Number.POSITIVE_INFINITY;
  #writes: Promise<void> = Promise.resolve();
  #broken = false;

  constructor(run: TrackedRun) {
    this.#run = run;
    const history = [...run.history];
    this.#enqueue(async () => {
      const folder = join(run.folder, `${run.name}-${run.id.slice(0, 8)}`);
      await mkdir(folder, { recursive: true });
      const earlier = (await readdir(folder)).length;
      // Numbered, not dated: the clocks of two hosts need not agree.
      this.#path = join(folder, `events.out.tfevents.${String(earlier).padStart(10, '0')}`);
      // A writer that was killed just after a checkpoint may not have written that step.
      const missed = earlier === 0 ? history : history.slice(-1);
      const events = missed.flatMap((metrics) => this.#events(metrics.step ?? 0, metrics));
      await appendFile(this.#path, Buffer.concat([event(0, [FILE_VERSION, 'brain.Event:2']), ...events]));
    });
  }

  log(step: number, metrics: Record<string, number>): void {
    this.#enqueue(() => appendFile(this.#path, Buffer.concat(this.#events(step, metrics))));
  }

  succeeded(): void {}

  async [Symbol.asyncDispose](): Promise<void> {
    await within(FLUSH_SECONDS, this.#writes);
  }

  #events(step: number, metrics: Record<string, number>): Buffer[] {
    // At the start of a session, TensorBoard forgets what it has from that step on.
    const restart = step <= this.#lastStep ? [event(step, [SESSION_LOG, message([STATUS, START])])] : [];
    this.#lastStep = step;
    const values = curves(metrics).map(
      ([tag, value]): Field => [VALUE, message([TAG, tag], [SIMPLE_VALUE, value, 'float'])],
    );
    return [...restart, event(step, [SUMMARY, message(...values)])];
  }

  /** Nothing can be read past a torn record, so the first failure ends the file. */
  #enqueue(write: () => Promise<void>): void {
    this.#writes = this.#writes
      .then(() => (this.#broken ? undefined : write()))
      .catch((error) => {
        this.#broken = true;
        this.#run.warn(`TensorBoard gets no more steps: ${messageOf(error)}`);
      });
  }
}

// Field numbers in TensorBoard's event.proto and summary.proto.
const [WALL_TIME, STEP, FILE_VERSION, SUMMARY, SESSION_LOG] = [1, 2, 3, 5, 7];
const [VALUE, TAG, SIMPLE_VALUE] = [1, 1, 2];
const [STATUS, START] = [1, 1];

/** An `Event` in a TFRecord frame: the length and the message, each followed by its checksum. */
function event(step: number, content: Field): Buffer {
  const body = message([WALL_TIME, Date.now() / 1000, 'double'], [STEP, step], content);
  const length = Buffer.alloc(8);
  length.writeUInt32LE(body.length);
  return Buffer.concat([length, maskedChecksum(length), body, maskedChecksum(body)]);
}

function maskedChecksum(data: Uint8Array): Buffer {
  const crc = crc32c.buf(data);
  const masked = Buffer.alloc(4);
  masked.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xa282ead8) >>> 0);
  return masked;
}
