import { Type } from '@sinclair/typebox';
import { Strict, Text } from '../fields.ts';
import { Stage, tasks } from './common.ts';

const Rate = (description: string) => Type.Optional(Type.Number({ minimum: 0, maximum: 1, description }));

export const criteria = {
  pass_rate: Type.Optional(
    Strict(
      {
        from: Text('The `solve` stage that gives the episodes.'),
        above: Rate('The rate must be greater than this. 0 keeps the tasks that were solved at least once.'),
        below: Rate('The rate must be less than this. 1 drops the tasks that were always solved.'),
      },
      { description: 'Keeps tasks by the share of their episodes that passed. A task with no episodes is dropped.' },
    ),
  ),
};

export const FilterStage = Stage('filter', 'Keeps the tasks that meet every criterion.', { tasks, ...criteria });
