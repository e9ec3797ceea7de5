import { MAX_VARIANTS, Sweep } from '../../schemas/sweep.ts';
import { isRecord } from '../collections.ts';
import type { KeyPath } from './faults.ts';
import { type Layer, type Layers, nested, valueAt } from './layers.ts';
import { type Violation, violations } from './validate.ts';
import { labelOf, type Point } from './variant-name.ts';

/** One combination of a stage's own `sweep`, as layers over the recipe. */
export interface Combination {
  point: Point;
  overlays: Layer[];
}

interface Choice {
  label: string;
  overlay: Layer;
}

const LABEL = /^[\w-][\w.-]{0,79}$/;
const FIXED_KEYS = ['uses', 'sweep'];

/** Every combination of the stage's `sweep`. With no sweep, or a faulty one, there is one that changes nothing. */
export function gridOf(stage: string, layers: Layers): { grid: Combination[]; faults: Violation[] } {
  const path = ['stages', stage, 'sweep'];
  const sweep = valueAt(layers.data, path) ?? {};
  const faults: Violation[] = violations(Sweep, sweep).map((fault) => ({ ...fault, path: [...path, ...fault.path] }));
  const axes = Object.entries(faults.length > 0 ? {} : (sweep as Sweep));
  const size = axes.reduce((product, [, values]) => product * Object.keys(values).length, 1);
  if (size > MAX_VARIANTS) faults.push({ path, message: tooMany(size) });
  else faults.push(...axes.flatMap(([key, values]) => faultsOf(stage, key, values, layers)));

  let grid: Combination[] = [{ point: new Map(), overlays: [] }];
  for (const [key, values] of faults.length > 0 ? [] : axes) {
    const choices = choicesOf(stage, key, values, layers);
    grid = grid.flatMap(({ point, overlays }) =>
      choices.map(({ label, overlay }) => ({
        point: new Map(point).set(key, label),
        overlays: [...overlays, overlay],
      })),
    );
  }
  return { grid, faults };
}

export const tooMany = (count: number): string => `makes ${count} variants; the limit is ${MAX_VARIANTS}`;

function choicesOf(stage: string, key: string, values: Sweep[string], layers: Layers): Choice[] {
  const target = ['stages', stage, ...(Array.isArray(values) ? key.split('.') : [])];
  return Object.entries(values).map(([position, value]) => {
    const written = (path: KeyPath) => ['stages', stage, 'sweep', key, position, ...path.slice(target.length)];
    const overlay: Layer = {
      data: nested(target, value),
      depth: target.length,
      isSwept: true,
      locate: (path) => layers.locate(written(path)),
      folder: layers.sourceOf(written(target)).folder,
    };
    return { label: Array.isArray(values) ? labelOf(value) : position, overlay };
  });
}

function faultsOf(stage: string, key: string, values: Sweep[string], layers: Layers): Violation[] {
  const path = ['stages', stage, 'sweep', key];
  if (!Array.isArray(values)) {
    if (key === 'seed') return [{ path, message: 'must be a list' }];
    return Object.entries(values).flatMap(([label, settings]) =>
      FIXED_KEYS.filter((fixed) => fixed in settings).map((fixed) => ({
        path: [...path, label, fixed],
        message: 'cannot be swept',
      })),
    );
  }
  const keys = key.split('.');
  if (FIXED_KEYS.includes(keys[0] ?? '')) return [{ path, message: 'cannot be swept' }];
  const setting = ['stages', stage, ...keys];
  if (layers.isLater(setting, path)) {
    return [{ path: setting, message: `has no effect, because it is swept at ${layers.locate(path)}; set that list` }];
  }
  const labels = values.map(labelOf);
  return values.flatMap((value, index) => {
    const label = labels[index] ?? '';
    const isName = !isRecord(value) && !Array.isArray(value) && LABEL.test(label) && labels.indexOf(label) === index;
    const message = `cannot be part of a variant's name; name the choices, as in variant: { first: { ${key}: … }, second: … }`;
    return isName ? [] : [{ path: [...path, String(index)], message }];
  });
}
