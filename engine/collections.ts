export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** 0 for no values. */
export const mean = (values: readonly number[]): number => sum(values) / (values.length || 1);

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** The value that a name stands for. Names come from users, so `constructor` must find nothing. */
export const lookup = <T>(record: Record<string, T>, name: string): T | undefined =>
  Object.hasOwn(record, name) ? record[name] : undefined;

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

/** Calls `make` the first time, and gives the same value after that. */
export function once<T>(make: () => T): () => T {
  let made: { value: T } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}
