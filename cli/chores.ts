import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../engine/errors.ts';
import type { Config } from '../engine/runs/results.ts';
import type { Store } from '../engine/store/store.ts';

/** Runs a chore now, and again that long after each time it ends, until the result is disposed of. */
export function every(seconds: number, chore: () => Promise<unknown>): Disposable {
  const ending = new AbortController();
  const repeat = async () => {
    for (;;) {
      await chore();
      await sleep(Math.min(seconds * 1000, 2 ** 31 - 1), undefined, { signal: ending.signal });
    }
  };
  repeat().catch((error) => ending.signal.aborted || Promise.reject(error));
  return { [Symbol.dispose]: () => ending.abort() };
}

/** Reaps orphans and evicts images, in the background. */
export function keepHouse({ host }: Config, store: Store, say: (message: string) => void): Disposable {
  return every(host.tidy_s, async () => {
    const { tidyEngine } = await import('../engine/hosts/housekeeping.ts');
    await tidyEngine(host, store).then(
      (evicted) => evicted.length > 0 && say(`Evicted ${evicted.join(', ')}, to keep to host.image_budget_gb.`),
      (error) => say(`The container engine cannot be tidied: ${messageOf(error)}`),
    );
  });
}
