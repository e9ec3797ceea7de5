import { type TProperties, Type } from '@sinclair/typebox';
import { Choice, Positive, Strict, Text } from '../fields.ts';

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
    },
    { description },
  );

export const tasks = Text('The stage that gives the tasks.');
export const startingWeights = Text('The starting weights: a `huggingface` model, or an `sft` or `rl` stage.');
export const precision = Choice(['auto', 'bfloat16', 'float32'], {
  default: 'auto',
  description: 'What the learner computes in. `auto` is bfloat16 where the hardware has it.',
});

export const Optimizer = (learningRate: number, schedule: 'constant' | 'linear', warmup: number) => ({
  learning_rate: Positive("AdamW's peak learning rate.", learningRate),
  schedule: Choice(['constant', 'linear'], { default: schedule, description: 'The rate after warm-up.' }),
  warmup_ratio: Type.Number({
    minimum: 0,
    maximum: 1,
    default: warmup,
    description: 'Share of steps spent warming up.',
  }),
  weight_decay: Type.Number({ minimum: 0, default: 0, description: "AdamW's weight decay." }),
  max_grad_norm: Positive('Gradients are clipped to this norm.', 1),
  precision,
});
