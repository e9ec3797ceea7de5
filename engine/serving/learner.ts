import { setTimeout as sleep } from 'node:timers/promises';
import { FatalError, messageOf } from '../errors.ts';
import { StatusError } from '../models/http.ts';
import type * as protocol from './protocol.ts';
import { ask, type Server } from './server.ts';

const DEATH_NOTICE_MS = 15_000;
/** The system's words, which Python and safetensors both pass on. */
const NO_ROOM = /No space left on device|Disk quota exceeded/;

/** Speaks to a running learner. */
export class LearnerClient {
  /** As it was at the start. */
  readonly status: protocol.Ready;
  readonly #server: Server;
  #updates: number;

  constructor(server: Server, status: protocol.Ready) {
    this.#server = server;
    this.status = status;
    this.#updates = status.updates;
  }

  /** One optimiser step. */
  async train(request: Omit<protocol.TrainRequest, 'update'>): Promise<protocol.TrainMetrics> {
    const { updates, ...metrics } = await this.#post('/train', { ...request, update: this.#updates + 1 });
    this.#updates = updates;
    return metrics;
  }

  /** The critic's value before each trained token, for each line. */
  async values(request: protocol.BatchFile): Promise<number[][]> {
    return (await this.#post('/values', request)).values;
  }

  async save(dir: string, options: Omit<protocol.SaveRequest, 'dir'>): Promise<void> {
    await this.#post('/save', { dir, ...options });
  }

  async #post<Path extends keyof protocol.Routes>(path: Path, body: protocol.Routes[Path]['request']) {
    try {
      return await ask<protocol.Routes[Path]['reply']>(this.#server, path, body);
    } catch (error) {
      // A connection breaks a moment before the death behind it is known, and the death says more.
      if (!(error instanceof StatusError)) await sleep(DEATH_NOTICE_MS, undefined, this.#server).catch(() => {});
      this.#server.signal.throwIfAborted();
      const message = `The learner failed: ${messageOf(error)}`;
      // With its code, the stage waits for room as it does when the worker's own write fails.
      if (NO_ROOM.test(message)) throw Object.assign(new Error(message), { code: 'ENOSPC' });
      // A refused batch, a loss that is not finite or too little memory would be the same on every try.
      throw error instanceof StatusError && error.status !== 500 ? new FatalError(message) : new Error(message);
    }
  }
}
