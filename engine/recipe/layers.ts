import { realpath } from 'node:fs/promises';
import { parse } from 'yaml';
import { isRecord, lookup } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { Faults, faultLine, type KeyPath } from './faults.ts';
import { displayPath, findYaml, readYaml, type Source } from './yaml-file.ts';

/** `depth` is the length of the path that a `--set` or a sweep names. */
export type Layer = Source & { depth?: number; isSwept?: boolean };

/** An axis's weights, in a stage or in a mix. They are one distribution, so they are replaced whole. */
const isAxis = (path: KeyPath) => path.at(-2) === 'axes' && path.length === (path[0] === 'stages' ? 4 : 2);

/** In a sweep's named settings, `null` is kept, to delete the stage's own key. */
const isSweptSetting = (path: KeyPath) => path[0] === 'stages' && path[2] === 'sweep' && path.length >= 5;

// `--set` with the path of one weight changes that weight alone.
const applyLayer = (base: unknown, { data, depth = 0 }: Layer): unknown =>
  merge(base, data, (path) => path.length >= depth && isAxis(path));

/** A recipe as the merge of its bases, its own file and its `--set` values, in that order. */
export class Layers {
  readonly data: unknown;
  readonly #sources: Layer[];

  private constructor(sources: Layer[], data: unknown) {
    this.#sources = sources;
    this.data = data;
  }

  static async read(reference: string, assignments: string[], folder: string, shelf = ''): Promise<Layers> {
    const files = await readWithBases(await findYaml(reference, folder, shelf), shelf, []);
    const sources = [...files, ...assignments.map((assignment) => parseAssignment(assignment, folder))];
    return new Layers(sources, sources.reduce(applyLayer, {}));
  }

  under(overlays: Layer[]): Layers {
    return new Layers([...this.#sources, ...overlays], overlays.reduce(applyLayer, this.data));
  }

  /** Whether one key was last written by a later source than another. */
  isLater(path: KeyPath, other: KeyPath): boolean {
    const rank = (keys: KeyPath) => this.#sources.findLastIndex(({ data }) => valueAt(data, keys) !== undefined);
    return valueAt(this.data, path) !== undefined && rank(path) > rank(other);
  }

  /** The last source that wrote the key, or as much of its path as any wrote. */
  sourceOf(path: KeyPath): Source {
    // A sweep writes keys of a stage, and not the stage itself.
    const source = this.#sources.findLast(
      ({ data, isSwept }) => valueAt(data, path) !== undefined && !(isSwept && path.length <= 2),
    );
    return source ?? this.sourceOf(path.slice(0, -1));
  }

  locate(path: KeyPath): string {
    return this.sourceOf(path).locate(path);
  }
}

/** Maps merge, `null` deletes, and anything else replaces. The result shares no map with its inputs. */
export function merge(
  base: unknown,
  overlay: unknown,
  isReplaced = (_: KeyPath) => false,
  path: KeyPath = [],
): unknown {
  if (!isRecord(overlay)) return overlay;
  const merged = new Map(Object.entries(isRecord(base) && !isReplaced(path) ? base : {}));
  for (const [key, value] of Object.entries(overlay)) {
    if (value === null && !isSweptSetting(path)) merged.delete(key);
    else merged.set(key, merge(merged.get(key), value, isReplaced, [...path, key]));
  }
  return Object.fromEntries(merged);
}

export const valueAt = (data: unknown, path: KeyPath): unknown =>
  path.reduce(
    (value, key) => (value instanceof Object ? lookup(value as Record<string, unknown>, key) : undefined),
    data,
  );

export const nested = (path: KeyPath, value: unknown) =>
  path.reduceRight((inner, key) => ({ [key]: inner }), value) as Source['data'];

async function readWithBases(path: string, shelf: string, heirs: string[]): Promise<Source[]> {
  const source = await readYaml(path);
  const base = source.data.extends;
  if (typeof base !== 'string') return [source];
  const fault = (message: string) => new Faults([faultLine(source.locate(['extends']), ['extends'], message)]);
  const basePath = await findYaml(base, source.folder, shelf).catch((error) => Promise.reject(fault(messageOf(error))));
  const chain = [...heirs, await realpath(path)];
  if (chain.includes(await realpath(basePath))) {
    throw fault(`makes a cycle: ${[...chain, basePath].map(displayPath).join(' → ')}`);
  }
  return [...(await readWithBases(basePath, shelf, chain)), source];
}

function parseAssignment(assignment: string, folder: string): Layer {
  const [, path, text] = /^([^=]+)=(.*)$/s.exec(assignment) ?? [];
  if (!path || !text) throw new UsageError(`--set ${assignment}: expected path=value, such as stages.policy.steps=10`);
  if (path === 'extends') throw new UsageError('--set extends: only a recipe file can name its base');
  let value: unknown;
  try {
    value = parse(text);
  } catch (error) {
    throw new UsageError(`--set ${path}: the value is not YAML: ${messageOf(error)}`);
  }
  const keys = path.split('.');
  return { data: nested(keys, value), folder, locate: () => '--set', depth: keys.length };
}
