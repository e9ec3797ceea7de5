import { unsafeUniformIntDistribution, xoroshiro128plus } from 'pure-rand';
import { keyOf } from './hash.ts';

/** A seed that depends on `parts` alone, so a retried or resumed item draws the same whatever ran before it. */
export const seedOf = (...parts: unknown[]): number => Number.parseInt(keyOf(parts).slice(0, 12), 16);

export class Random {
  readonly #generator;

  constructor(...parts: unknown[]) {
    const key = Buffer.from(keyOf(parts), 'hex');
    this.#generator = xoroshiro128plus.fromState([0, 4, 8, 12].map((offset) => key.readInt32LE(offset)));
  }

  /** Both ends are included. */
  integer(least: number, greatest: number): number {
    return unsafeUniformIntDistribution(least, greatest, this.#generator);
  }

  /** From 0 up to, but not including, 1. */
  fraction(): number {
    return (this.#generator.unsafeNext() >>> 0) / 2 ** 32;
  }

  pick<T>(values: readonly T[]): T {
    return values[this.integer(0, values.length - 1)] as T;
  }

  shuffled<T>(values: readonly T[]): T[] {
    const result = [...values];
    for (let last = result.length - 1; last > 0; last--) {
      const other = this.integer(0, last);
      [result[last], result[other]] = [result[other] as T, result[last] as T];
    }
    return result;
  }
}

export type Weighted<T> = [value: T, weight: number][];

/** Chooses a value with a chance in proportion to its weight. */
export function chooser<T>(entries: Weighted<T>): (random: Random) => T {
  let total = 0;
  const ends = entries.map(([, weight]) => {
    total += weight;
    return total;
  });
  return (random) => {
    const point = random.fraction() * total;
    let [low, high] = [0, ends.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (point < (ends[middle] as number)) high = middle;
      else low = middle + 1;
    }
    return entries[low]?.[0] as T;
  };
}
