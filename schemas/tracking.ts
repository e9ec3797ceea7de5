import { type Static, Type } from '@sinclair/typebox';
import { Strict, Text } from './fields.ts';

const WandbName = (description: string) =>
  Text(description, { pattern: '^[^/\\\\#?%:]{1,128}$', rule: 'up to 128 characters, with none of / \\ # ? % :' });

const Wandb = Strict(
  {
    project: WandbName('The project. It is created if need be.'),
    entity: Type.Optional(WandbName("The team or user. The key's default, if left out.")),
    group: Type.Optional(Text('Runs of one group are shown together.')),
    tags: Type.Optional(Type.Array(Text('A tag.', { maxLength: 64 }), { description: "The run's tags." })),
  },
  {
    description:
      "Weights & Biases. The worker's `WANDB_API_KEY` is the key, and `WANDB_BASE_URL` names your own server.",
  },
);
export type Wandb = Static<typeof Wandb>;

const Tracking = Strict(
  {
    wandb: Type.Optional(Wandb),
    tensorboard: Type.Optional(Type.Boolean({ description: "Writes event files under the store's `tensorboard/`." })),
  },
  { description: 'Where the metrics of each step go, besides `metrics.jsonl`.' },
);
export type Tracking = Static<typeof Tracking>;

export const tracking = Type.Optional(Tracking);
