import { Choice, Count, Text } from '../fields.ts';
import { Stage } from './common.ts';
import { Names } from './corpus-fields.ts';

export const CombineStage = Stage('combine', 'Joins the tasks of several stages.', {
  tasks: Names('The stages that give the tasks.'),
  mode: Choice(['union', 'balanced'], {
    default: 'union',
    description: '`union` keeps every task. `balanced` keeps up to `total`, spread over the values of `axis`.',
  }),
  total: Count('How many tasks `balanced` keeps.', 2500),
  axis: Text('What `balanced` spreads the tasks over.', { default: 'task_complexity' }),
  fill_with: Text('The plentiful value of `axis`. Its tasks get only the room that all the others leave.', {
    default: 'intricate',
  }),
});
