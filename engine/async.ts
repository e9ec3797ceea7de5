import { addAbortListener, setMaxListeners } from 'node:events';
import { range } from './collections.ts';

/** Like `Promise.all`, but nothing is still running when it rejects. */
export async function allFinished<T>(promises: Promise<T>[]): Promise<T[]> {
  await Promise.allSettled(promises);
  return Promise.all(promises);
}

/** Maps with at most `limit` calls under way. After a failure it starts no more, and waits for the rest. */
export async function mapLimit<T, R>(values: readonly T[], limit: number, map: (value: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  let next = 0;
  const lane = async () => {
    try {
      for (let index = next++; index < values.length; index = next++) results[index] = await map(values[index] as T);
    } finally {
      next = values.length;
    }
  };
  await allFinished(range(Math.min(limit, values.length)).map(lane));
  return results;
}

/** Enough file operations at once to hide a network file system's latency, and few enough for any descriptor limit. */
export const FILES_AT_ONCE = 32;

export const TIMED_OUT = Symbol('timed out');

/** What `work` gives, or `TIMED_OUT`. It does not stop the work. */
export async function within<T>(seconds: number, work: Promise<T>): Promise<T | typeof TIMED_OUT> {
  let timer: NodeJS.Timeout | undefined;
  const expiry = new Promise<typeof TIMED_OUT>((resolve) => {
    timer = setTimeout(resolve, Math.min(seconds * 1000, 2 ** 31 - 1), TIMED_OUT);
  });
  return Promise.race([work, expiry]).finally(() => clearTimeout(timer));
}

/** Aborts with the first of `signals`, and may have any number of listeners. */
export function sharedSignal(...signals: AbortSignal[]): AbortSignal {
  const signal = AbortSignal.any(signals);
  // Not 0, which means no limit too, but makes fetch throw on Node 20.
  setMaxListeners(Number.POSITIVE_INFINITY, signal);
  return signal;
}

/** For a race: it rejects when the signal aborts, and may be left unheeded. */
export function abortOf(signal: AbortSignal): Promise<never> {
  const abort = new Promise<never>((_, reject) => addAbortListener(signal, () => reject(signal.reason)));
  abort.catch(() => {});
  return abort;
}
