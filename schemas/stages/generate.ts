import { Type } from '@sinclair/typebox';
import { Count, Text } from '../fields.ts';
import { Stage } from './common.ts';

export const GenerateStage = Stage('generate', 'Makes tasks from templates, and proves each one sound.', {
  templates: Text('A template file, by path or shipped name.', { default: 'starter' }),
  families: Type.Optional(
    Type.Array(Type.String(), { minItems: 1, description: 'The families to draw from, in turn. All, if left out.' }),
  ),
  count: Count('Tasks to make.', undefined, 1_000_000),
});
