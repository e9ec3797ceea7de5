import { isDeepStrictEqual } from 'node:util';
import { isRecord } from '../collections.ts';
import type { KeyPath } from './faults.ts';
import { valueAt } from './layers.ts';

export interface Difference {
  path: KeyPath;
  before: unknown;
  now: unknown;
}

/** Maps are compared key by key, and so are lists of as many maps. Any other list is one value. */
const haveParts = (a: unknown, b: unknown) =>
  Array.isArray(a) && Array.isArray(b) ? a.length === b.length && a.every(isRecord) : isRecord(a) && isRecord(b);

/** Where two pieces of plain data differ. */
export function differences(before: unknown, now: unknown, path: KeyPath = []): Difference[] {
  if (!haveParts(before, now)) return isDeepStrictEqual(before, now) ? [] : [{ path, before, now }];
  return Object.keys({ ...(before as object), ...(now as object) }).flatMap((key) =>
    differences(valueAt(before, [key]), valueAt(now, [key]), [...path, key]),
  );
}

/** A copy of `data` with the new values of some differences. */
export function withChanges<T>(data: T, changes: Difference[]): T {
  const copy = structuredClone(data);
  for (const { path, now } of changes)
    Reflect.set(valueAt(copy, path.slice(0, -1)) as object, String(path.at(-1)), now);
  return copy;
}
