import { lookup } from '../collections.ts';
import type { Taxonomy } from '../generation/mix.ts';

/** For each axis, the values that it can have and what they mean. */
export type Vocabulary = Record<string, { value: string; meaning: string }[]>;

export function vocabularyOf({ mix, meanings }: Taxonomy): Vocabulary {
  const meaningOf = (axis: string, value: string) =>
    lookup(lookup(meanings, axis) ?? {}, value) ?? (axis === 'domain' ? lookup(mix.domains, value)?.summary : '');
  const skillTypes = Object.values(mix.domains).flatMap(({ skill_types }) => skill_types);
  const axes = Object.entries({ ...(skillTypes.length > 0 && { skill_type: skillTypes }), ...mix.axes });
  return Object.fromEntries(
    axes.map(([axis, weighted]) => {
      const values = [...new Set(weighted.map(([value]) => value))];
      return [axis, values.map((value) => ({ value, meaning: meaningOf(axis, value)?.trim() ?? '' }))];
    }),
  );
}
