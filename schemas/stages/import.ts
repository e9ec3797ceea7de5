import { Text } from '../fields.ts';
import { Stage } from './common.ts';

export const ImportStage = Stage('import', 'Brings in tasks in Harbor format.', {
  from: Text('One task, or a folder of tasks.'),
});
