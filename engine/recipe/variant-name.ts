/** Where a variant is in a sweep: a label for each swept key. An upstream stage's key is written `stage.key`. */
export type Point = ReadonlyMap<string, string>;

/** The parts of `policy+learning_rate=1e-6+seed=2@200`. */
export interface VariantName {
  stage: string;
  point: Point;
  /** With its `@`, or empty. */
  checkpoint: string;
}

export function parseName(name: string): VariantName {
  const [variant = '', ...checkpoint] = name.split(/(?=@)/);
  const [stage = '', ...parts] = variant.split('+');
  const pairs = parts.map((part): [string, string] => {
    const [key = '', ...label] = part.split('=');
    return [key, label.join('=')];
  });
  return { stage, point: new Map(pairs), checkpoint: checkpoint.join('') };
}

/** Keys are sorted, with `seed` last, so the order of a recipe's lines changes no name. */
export function formatName({ stage, point, checkpoint }: VariantName): string {
  const keys = [...point.keys()].sort().sort((a, b) => Number(a === 'seed') - Number(b === 'seed'));
  return [stage, ...keys.map((key) => `${key}=${point.get(key)}`)].join('+') + checkpoint;
}

/** The name that variants share when they differ only in their seed. */
export function withoutSeed(name: string): string {
  const parsed = parseName(name);
  return formatName({ ...parsed, point: new Map([...parsed.point].filter(([key]) => key !== 'seed')) });
}

export function labelOf(value: unknown): string {
  if (typeof value === 'number' && value !== 0 && Math.abs(value) < 0.001) return value.toExponential();
  return value === null ? 'default' : String(value);
}

/** Whether a point has all that `wanted` asks for. A number may be spelt in any way. */
export const matches = (point: Point, wanted: Point): boolean =>
  [...wanted].every(([key, label]) => label !== '' && [label, labelOf(Number(label))].includes(point.get(key) ?? ''));

/** Whether `name` is the stage or variant that `selector` names, or one of its variants. */
export function isSelected(name: string, selector: string): boolean {
  const [variant, wanted] = [parseName(name), parseName(selector)];
  return variant.stage === wanted.stage && !wanted.checkpoint && matches(variant.point, wanted.point);
}
