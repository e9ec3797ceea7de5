import type { Names } from '../../schemas/stages/corpus-fields.ts';
import type { Product } from '../../schemas/stages/index.ts';
import type { Scope } from '../recipe/scope.ts';
import type { Manifest } from '../stages/stage.ts';

/** The stages under a key that takes one name or several. */
export async function resolveStages(scope: Scope, key: string[], names: Names | undefined, product: Product) {
  const stages: string[] = [];
  for (const [index, name] of [names ?? []].flat().entries())
    stages.push(await scope.stage(Array.isArray(names) ? [...key, String(index)] : key, name, product));
  return stages;
}

/** What a stage lost and may yet make up. A result that rests on it is not final either. */
export const openLosses = ({ status, losses = [] }: Manifest): string[] => (status === 'done' ? [] : losses);
