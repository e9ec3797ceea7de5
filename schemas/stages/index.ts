import type { Static } from '@sinclair/typebox';
import { EvaluateStage } from './evaluate.ts';
import { FilterStage } from './filter.ts';
import { GenerateStage } from './generate.ts';
import { ImportStage } from './import.ts';
import { RlStage } from './rl.ts';
import { SftStage } from './sft.ts';
import { SolveStage } from './solve.ts';

export const stageSchemas = {
  generate: GenerateStage,
  import: ImportStage,
  filter: FilterStage,
  solve: SolveStage,
  sft: SftStage,
  rl: RlStage,
  evaluate: EvaluateStage,
};

export type Uses = keyof typeof stageSchemas;
export type StageSettings<U extends Uses = Uses> = Static<(typeof stageSchemas)[U]>;
export type Precision = StageSettings<'sft'>['precision'];

export type Product = 'tasks' | 'episodes' | 'weights' | 'scores';

export const PRODUCTS: Record<Uses, Product> = {
  generate: 'tasks',
  import: 'tasks',
  filter: 'tasks',
  solve: 'episodes',
  sft: 'weights',
  rl: 'weights',
  evaluate: 'scores',
};
