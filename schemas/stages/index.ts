import type { Static } from '@sinclair/typebox';
import { AnalyzeStage } from './analyze.ts';
import { CombineStage } from './combine.ts';
import { EvaluateStage } from './evaluate.ts';
import { FilterStage } from './filter.ts';
import { GenerateStage } from './generate.ts';
import { ImportStage } from './import.ts';
import { PublishStage } from './publish.ts';
import { RlStage } from './rl.ts';
import { SftStage } from './sft.ts';
import { SolveStage } from './solve.ts';

export const stageSchemas = {
  generate: GenerateStage,
  import: ImportStage,
  filter: FilterStage,
  combine: CombineStage,
  solve: SolveStage,
  analyze: AnalyzeStage,
  sft: SftStage,
  rl: RlStage,
  evaluate: EvaluateStage,
  publish: PublishStage,
};

export type Uses = keyof typeof stageSchemas;
export type StageSettings<U extends Uses = Uses> = Static<(typeof stageSchemas)[U]>;
export type Precision = StageSettings<'sft'>['precision'];

export type Product = 'tasks' | 'episodes' | 'weights' | 'scores' | 'analysis' | 'publication';

export const PRODUCTS: Record<Uses, Product> = {
  generate: 'tasks',
  import: 'tasks',
  filter: 'tasks',
  combine: 'tasks',
  solve: 'episodes',
  analyze: 'analysis',
  sft: 'weights',
  rl: 'weights',
  evaluate: 'scores',
  publish: 'publication',
};
