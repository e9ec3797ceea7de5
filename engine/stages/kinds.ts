import type { Uses } from '../../schemas/stages/index.ts';
import { analyze } from './analyze.ts';
import { combine } from './combine.ts';
import { evaluate } from './evaluate.ts';
import { filter } from './filter.ts';
import { generate } from './generate.ts';
import { importTasks } from './import.ts';
import { publish } from './publish.ts';
import { rl } from './rl.ts';
import { sft } from './sft.ts';
import { solve } from './solve.ts';
import type { StageKind } from './stage.ts';

export const stageKinds: Record<Uses, StageKind> = {
  generate,
  import: importTasks,
  filter,
  combine,
  solve,
  analyze,
  sft,
  rl,
  evaluate,
  publish,
};
