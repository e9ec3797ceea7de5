import { Gpus } from '../../schemas/gpus.ts';
import type { Recipe } from '../../schemas/recipe.ts';
import { isRecord } from '../collections.ts';
import { placementFaults } from '../serving/placement.ts';
import { merge } from './layers.ts';
import type { Findings } from './scope.ts';
import { violations } from './validate.ts';

/** The recipe's `gpus`, with the stage's own keys over them. */
export function resolveGpus(name: string, stage: object, recipe: Recipe, findings: Findings): Gpus {
  const override = 'gpus' in stage && isRecord(stage.gpus) ? stage.gpus : undefined;
  if (findings.isFaulty(['gpus'])) return recipe.gpus;
  const gpus = merge(recipe.gpus, override ?? {}) as Gpus;
  const malformed = override ? violations(Gpus, gpus) : [];
  for (const { path, message } of malformed.length > 0 ? malformed : placementFaults(gpus))
    findings.add([...(override ? ['stages', name] : []), 'gpus', ...path], message);
  return gpus;
}
