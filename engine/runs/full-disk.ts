import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { FatalError, isFullDisk, messageOf } from '../errors.ts';
import type { Config } from './results.ts';

export interface Waiting extends Pick<Config['outages'], 'first_wait_s' | 'longest_wait_s'> {
  patience_s: number;
  signal: AbortSignal;
  /** Told the reason when the wait begins, and no reason when it is over. */
  hold(reason?: string): Promise<void>;
}

/** Repeats `write` while it fails for want of space, as a shard waits out an outage. */
export async function despiteFullDisk<T>(write: () => Promise<T>, waiting: Waiting): Promise<T> {
  const { first_wait_s, longest_wait_s, patience_s, signal, hold } = waiting;
  const deadline = Date.now() + patience_s * 1000;
  for (let failures = 0; ; failures++) {
    try {
      const result = await write();
      if (failures > 0) await hold();
      return result;
    } catch (error) {
      if (!isFullDisk(error)) throw error;
      const reason = `${messageOf(error)} (on ${hostname()})`;
      const left_s = (deadline - Date.now()) / 1000;
      if (left_s <= 0) throw new FatalError(reason);
      if (failures === 0) await hold(reason);
      await sleep(1000 * Math.min(first_wait_s * 2 ** failures, longest_wait_s, left_s), undefined, { signal });
    }
  }
}
