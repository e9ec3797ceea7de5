export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** 0 for no values. */
export const mean = (values: readonly number[]): number => sum(values) / (values.length || 1);

/** NaN for no values. */
export function median(values: readonly number[]): number {
  const middle = values.toSorted((a, b) => a - b).slice((values.length - 1) >> 1, (values.length >> 1) + 1);
  return sum(middle) / middle.length;
}

export const isRecord = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** The value that a name stands for. Names come from users, so `constructor` must find nothing. */
export const lookup = <T>(record: Record<string, T>, name: string): T | undefined =>
  Object.hasOwn(record, name) ? record[name] : undefined;

/** Calls `make` the first time, and gives the same value after that. */
export function once<T>(make: () => T): () => T {
  let made: { value: T } | undefined;
  return () => {
    made ??= { value: make() };
    return made.value;
  };
}

export function groupBy<T>(values: readonly T[], keyOf: (value: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const value of values) {
    const key = keyOf(value);
    if (!groups.get(key)?.push(value)) groups.set(key, [value]);
  }
  return groups;
}

/** The first of the values that share each key. */
export const distinctBy = <T>(values: readonly T[], keyOf: (value: T) => string): T[] =>
  [...groupBy(values, keyOf).values()].map(([first]) => first as T);

export const tally = (names: string[]): Record<string, number> =>
  Object.fromEntries([...groupBy(names, (name) => name)].map(([name, { length }]) => [name, length]));
