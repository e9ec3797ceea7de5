import { lookup } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { suggest } from '../recipe/faults.ts';

const asText = (value: unknown): string[] =>
  typeof value === 'object' || value === undefined || value === '' ? [] : [String(value)];

/** A task's values on an axis: none, one, or several for a list such as `tags`. */
export function valuesOn(metadata: Record<string, unknown>, axis: string): string[] {
  const value = lookup(metadata, axis);
  return Array.isArray(value) ? [...new Set(value.flatMap(asText))] : asText(value);
}

/** Gathers the names of the axes that tasks have, so that a misspelt one is not taken for one that nothing meets. */
export class SeenAxes {
  readonly #names = new Set<string>();

  add(metadata: Record<string, unknown>): void {
    for (const name in metadata) this.#names.add(name);
  }

  require(axes: string[]): void {
    const unknown = axes.find((axis) => !this.#names.has(axis));
    if (unknown) throw new FatalError(`No task has the axis "${unknown}"; ${suggest(unknown, [...this.#names])}`);
  }
}
