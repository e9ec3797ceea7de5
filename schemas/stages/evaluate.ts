import { Type } from '@sinclair/typebox';
import { Count, Named, Strict } from '../fields.ts';
import { Solver } from '../solver.ts';
import { precision, Stage, tasks } from './common.ts';

export const EvaluateStage = Stage('evaluate', 'Scores every model on every suite.', {
  models: Type.Array(Type.String(), {
    minItems: 1,
    uniqueItems: true,
    description: 'Models, or `sft` and `rl` stages.',
  }),
  suites: Named(Strict({ tasks, attempts: Count('Episodes per task.', 5, 4096) }), {
    minProperties: 1,
    description: 'Task sets, by name.',
  }),
  ...Solver.properties,
  precision,
});
