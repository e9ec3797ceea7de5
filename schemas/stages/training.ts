import { type Static, type TObject, type TProperties, Type } from '@sinclair/typebox';
import { Choice, Count, Positive, Strict, Text } from '../fields.ts';
import { tracking } from '../tracking.ts';
import { precision, tasks } from './common.ts';

const Lora = Strict(
  {
    rank: Count("The adapters' rank.", 64, 4096),
    alpha: Positive('Adapters are scaled by `alpha` / `rank`.', 16),
    dropout: Type.Number({ minimum: 0, exclusiveMaximum: 1, default: 0.1, description: 'Applies to `sft` only.' }),
    targets: Type.Optional(
      Type.Array(Type.String({ minLength: 1 }), {
        minItems: 1,
        description: 'Linear modules, such as `q_proj`. All but the head, if left out.',
      }),
    ),
  },
  { description: 'Trains adapters instead of all weights. Checkpoints have them merged in.' },
);

export const Validation = <P extends TProperties>(solver: P) =>
  Type.Optional(
    Strict(
      {
        tasks,
        every: Count('Steps between scores. The last step is always scored.', 100),
        attempts: Count('Episodes per task.', 1, 4096),
        ...solver,
      },
      { description: 'Scores checkpoints on these tasks, and passes on the best one instead of the last.' },
    ),
  );

interface Defaults {
  learning_rate: number;
  schedule: 'constant' | 'linear';
  warmup_ratio: number;
  loss_reduction: 'token' | 'sequence';
  save_every: number;
}

/** What `sft` and `rl` share, with each one's defaults. */
export const Training = (defaults: Defaults) => ({
  model: Text('The starting weights: a `huggingface` model, a training stage, or a checkpoint such as `policy@200`.'),
  learning_rate: Positive("AdamW's peak learning rate.", defaults.learning_rate),
  schedule: Choice(['constant', 'linear', 'cosine'], {
    default: defaults.schedule,
    description: 'The rate after warm-up.',
  }),
  warmup_ratio: Type.Number({
    minimum: 0,
    maximum: 1,
    default: defaults.warmup_ratio,
    description: 'Share of steps spent warming up.',
  }),
  warmup_steps: Type.Optional(Type.Integer({ minimum: 0, description: 'Replaces `warmup_ratio`.' })),
  weight_decay: Type.Number({ minimum: 0, default: 0, description: "AdamW's weight decay." }),
  max_grad_norm: Positive('Gradients are clipped to this norm.', 1),
  loss_reduction: Choice(['token', 'sequence'], {
    default: defaults.loss_reduction,
    description: "What weighs the same in a step's loss: every trained token, or every sequence.",
  }),
  precision,
  fp32_head: Type.Boolean({ default: true, description: 'Computes logits in float32, whatever the precision.' }),
  lora: Type.Optional(Lora),
  save_every: Count('Steps between the checkpoints that are kept.', defaults.save_every),
  keep_last: Count('How many of those stay, besides the best one and those that the recipe names.', 3),
  tracking,
});

export type TrainingSettings = Static<TObject<ReturnType<typeof Training>>>;
