import { MAX_VARIANTS } from '../../schemas/sweep.ts';
import { isRecord, lookup } from '../collections.ts';
import { type KeyPath, suggest } from './faults.ts';
import { type Combination, gridOf, tooMany } from './grid.ts';
import { type Layers, valueAt } from './layers.ts';
import type { Violation } from './validate.ts';
import { formatName, matches, type Point, parseName } from './variant-name.ts';

/** A stage as it runs. One that no sweep reaches is its own only variant. */
export interface Variant {
  name: string;
  /** The stage as the recipe names it. */
  stage: string;
  point: Point;
  /** Not checked yet. They name variants where the recipe names swept stages. */
  settings: unknown;
  /** Where its keys were written. */
  layers: Layers;
  faults: Violation[];
}

/** Joins the variants that one entry of `evaluate`'s `models` stands for, so that the entry keeps its place. */
export const VARIANT_SEPARATOR = ',';

const MAX_NAME_LENGTH = 200;

/** The keys under which a stage names others, at any depth. */
const NAMING_KEYS = ['model', 'models', 'tasks', 'episodes', 'from', 'scores', 'without', 'against'];

/** The variants of all stages, in the recipe's order, made as they are asked for. */
export function* variantsOf(stages: Record<string, unknown>, layers: Layers): Generator<Variant> {
  const sweeps = new Sweeps(stages, layers);
  for (const stage of Object.keys(stages)) yield* sweeps.of(stage);
}

/** A variant in the making: its point so far, and what each name in its settings stands for. */
interface Binding {
  point: Point;
  names: ReadonlyMap<string, string>;
}

class Sweeps {
  readonly #stages: Record<string, unknown>;
  readonly #layers: Layers;
  readonly #expanded = new Map<string, Variant[]>();

  constructor(stages: Record<string, unknown>, layers: Layers) {
    this.#stages = stages;
    this.#layers = layers;
  }

  of(stage: string): Variant[] {
    const known = this.#expanded.get(stage);
    if (known) return known;
    const { grid, faults } = gridOf(stage, this.#layers);
    // What a cycle of stages finds. The cycle is reported when the stages are put in order.
    const own = grid.map((combination) => this.#variant(stage, combination, faults));
    this.#expanded.set(stage, own);
    let variants = own.flatMap((variant) => this.#along(variant));
    if (variants.length > MAX_VARIANTS) {
      const fault = {
        path: ['stages', stage],
        message: `with the sweeps that it follows, ${tooMany(variants.length)}`,
      };
      variants = variants.slice(0, 1).map((variant) => ({ ...variant, faults: [fault] }));
    }
    this.#expanded.set(stage, variants);
    return variants;
  }

  #variant(stage: string, { point, overlays }: Combination, faults: Violation[]): Variant {
    const layers = this.#layers.under(overlays);
    const written = valueAt(layers.data, ['stages', stage]);
    const settings = isRecord(written) ? Object.fromEntries(Object.entries(written).filter(isSetting)) : written;
    return { name: formatName({ stage, point, checkpoint: '' }), stage, point, settings, layers, faults };
  }

  /** One variant for each combination of the swept stages that it names. */
  #along(own: Variant): Variant[] {
    const { stage, settings } = own;
    const faults = [...own.faults];
    const isEvaluate = isRecord(settings) && settings.uses === 'evaluate';
    let bindings: Binding[] = [{ point: own.point, names: new Map() }];
    renamed(settings, (name, keys) => {
      const fault = (message: string) => faults.push({ path: ['stages', stage, ...keys], message });
      const candidates = this.#candidates(name, fault);
      if (candidates.length === 0 || bindings.length > MAX_VARIANTS) return name;
      if (isEvaluate && keys[0] === 'models') {
        const all = candidates.map((candidate) => candidate.name).join(VARIANT_SEPARATOR);
        bindings = bindings.map(({ point, names }) => ({ point, names: new Map(names).set(keys.join('.'), all) }));
        return name;
      }
      const alone = bindings.find(({ point }) => !candidates.some((candidate) => agree(point, candidate.point)));
      if (!alone) bindings = join(bindings, candidates, keys.join('.'));
      else fault(`"${name}" has no variant to pair with ${formatName({ stage, point: alone.point, checkpoint: '' })}`);
      return name;
    });
    return bindings.map(({ point, names }) => {
      const name = formatName({ stage, point, checkpoint: '' });
      const bound = renamed(settings, (written, keys) => names.get(keys.join('.')) ?? written);
      // Runs are only independent if every stage along the way takes the seed.
      if (isRecord(bound) && point.has('seed') && !own.point.has('seed')) bound.seed ??= Number(point.get('seed'));
      const message = `makes a variant's name longer than the limit of ${MAX_NAME_LENGTH} characters`;
      const tooLong = name.length > MAX_NAME_LENGTH && point.size > 0 ? [{ path: ['stages', stage], message }] : [];
      return { ...own, name, point, settings: bound, faults: [...faults, ...tooLong] };
    });
  }

  /** The variants that a name stands for, each with the part of its point that the name leaves open. */
  #candidates(name: string, fault: (message: string) => void): Candidate[] {
    const { stage, point: wanted, checkpoint } = parseName(name);
    if (lookup(this.#stages, stage) === undefined) return [];
    const variants = this.of(stage);
    const chosen = variants.filter(({ point }) => matches(point, wanted));
    const names = variants.map((variant) => variant.name + checkpoint);
    if (chosen.length === 0) fault(`"${stage}" has no such variant; ${suggest(name, names)}`);
    const isOwn = (key: string) => valueAt(this.#stages, [stage, 'sweep', key]) !== undefined;
    const qualified = (key: string) => (key !== 'seed' && isOwn(key) ? `${stage}.${key}` : key);
    return chosen.map((variant) => ({
      name: variant.name + checkpoint,
      point: new Map([...variant.point].flatMap(([key, label]) => (wanted.has(key) ? [] : [[qualified(key), label]]))),
    }));
  }
}

interface Candidate {
  name: string;
  point: Point;
}

const isSetting = ([key]: [string, unknown]) => key !== 'sweep';

const agree = (ours: Point, theirs: Point) => [...theirs].every(([key, label]) => (ours.get(key) ?? label) === label);

/** Pairs those that agree on the keys that they share: the seed, and the sweeps of a stage that both come from. */
const join = (bindings: Binding[], candidates: Candidate[], place: string): Binding[] =>
  bindings.flatMap(({ point, names }) =>
    candidates
      .filter((candidate) => agree(point, candidate.point))
      .map((candidate) => ({
        point: new Map([...point, ...candidate.point]),
        names: new Map(names).set(place, candidate.name),
      })),
  );

/** A copy of a stage's settings, with `rename` applied to each value that may name a stage. */
function renamed(settings: unknown, rename: (name: string, keys: KeyPath) => string): unknown {
  // An import's `from` is a path.
  const namingKeys = isRecord(settings) && settings.uses === 'import' ? [] : NAMING_KEYS;
  const copy = (value: unknown, keys: KeyPath, isName: boolean): unknown => {
    if (Array.isArray(value)) return value.map((item, index) => copy(item, [...keys, String(index)], isName));
    if (!isRecord(value)) return isName && typeof value === 'string' ? rename(value, keys) : value;
    return Object.fromEntries(
      Object.entries(value).map(([key, inner]) => [key, copy(inner, [...keys, key], namingKeys.includes(key))]),
    );
  };
  return copy(settings, [], false);
}
