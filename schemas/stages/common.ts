import { type TProperties, Type } from '@sinclair/typebox';
import { Choice, Strict, Text } from '../fields.ts';
import { GpusOverride } from '../gpus.ts';

export const Stage = <const Uses extends string, P extends TProperties>(
  uses: Uses,
  description: string,
  properties: P,
) =>
  Strict(
    {
      uses: Type.Literal(uses),
      seed: Type.Optional(Type.Integer({ description: "Replaces the recipe's seed." })),
      ...properties,
      // The stages that compute with local weights.
      ...(('precision' in properties && { gpus: GpusOverride }) as object),
    },
    { description },
  );

export const tasks = Text('The stage that gives the tasks.');
export const precision = Choice(['auto', 'bfloat16', 'float32'], {
  default: 'auto',
  description: 'What the learner computes in. `auto` is bfloat16 where the hardware has it.',
});
