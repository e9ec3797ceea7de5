import { Type } from '@sinclair/typebox';
import { Count, Text } from '../fields.ts';
import { max_cost_usd, Solver } from '../solver.ts';
import { precision, Stage, tasks } from './common.ts';

export const SolveStage = Stage('solve', 'Runs episodes and reports pass@k.', {
  tasks,
  model: Type.Optional(Text('A model, or an `sft` or `rl` stage. `oracle` and `nop` need none.')),
  attempts: Type.Optional(
    Count('Episodes per task: the k of pass@k. 8, or 1 for `oracle` and `nop`.', undefined, 4096),
  ),
  play_as: Type.Optional(Text('The harness whose turns `oracle` plays, for SFT. `bash_tool`, if left out.')),
  ...Solver.properties,
  max_cost_usd,
  precision,
});
