import { Type } from '@sinclair/typebox';
import { Count, Named, Strict } from '../fields.ts';
import { max_cost_usd, Overrides, Solver } from '../solver.ts';
import { precision, Stage, tasks } from './common.ts';

const solverSettings = { ...Solver.properties, max_cost_usd };

const Suite = Strict({
  tasks,
  attempts: Count('Episodes per task.', 5, 4096),
  allow_trained_on: Type.Optional(
    Type.Boolean({
      description: 'Scores models on tasks that the recipe trains them on. Without it, that is refused.',
    }),
  ),
  ...Overrides(solverSettings),
});

export const EvaluateStage = Stage('evaluate', 'Scores every model on every suite.', {
  models: Type.Array(Type.String(), {
    minItems: 1,
    uniqueItems: true,
    description:
      'Models, or `sft` and `rl` stages. A swept stage stands for all its variants. The others are compared with the first.',
  }),
  suites: Named(Suite, {
    minProperties: 1,
    description: 'Task sets, by name.',
  }),
  ...solverSettings,
  precision,
});
