import { type Static, type TProperties, Type } from '@sinclair/typebox';
import { Choice, Count, Named, Positive, Strict, Text } from './fields.ts';
import { Solver } from './solver.ts';

const Stage = <const Uses extends string, P extends TProperties>(uses: Uses, description: string, properties: P) =>
  Strict(
    {
      uses: Type.Literal(uses),
      seed: Type.Optional(Type.Integer({ description: "Replaces the recipe's seed." })),
      ...properties,
    },
    { description },
  );

const tasks = Text('The stage that gives the tasks.');
const startingWeights = Text('The starting weights: a `huggingface` model, or an `sft` or `rl` stage.');
const precision = Choice(['auto', 'bfloat16', 'float32'], {
  default: 'auto',
  description: 'What the learner computes in. `auto` is bfloat16 where the hardware has it.',
});

const Optimizer = (learningRate: number, schedule: 'constant' | 'linear', warmup: number) => ({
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

export const GenerateStage = Stage('generate', 'Makes tasks from templates, and proves each one sound.', {
  templates: Text('A template file, by path or shipped name.', { default: 'starter' }),
  families: Type.Optional(
    Type.Array(Type.String(), { minItems: 1, description: 'The families to draw from, in turn. All, if left out.' }),
  ),
  count: Count('Tasks to make.', undefined, 1_000_000),
});

export const ImportStage = Stage('import', 'Brings in tasks in Harbor format.', {
  from: Text('One task, or a folder of tasks.'),
});

export const SolveStage = Stage('solve', 'Runs episodes and reports pass@k.', {
  tasks,
  model: Type.Optional(Text('A model, or an `sft` or `rl` stage. `oracle` and `nop` need none.')),
  attempts: Type.Optional(
    Count('Episodes per task: the k of pass@k. 8, or 1 for `oracle` and `nop`.', undefined, 4096),
  ),
  play_as: Type.Optional(Text('The harness whose turns `oracle` plays, for SFT. `bash_tool`, if left out.')),
  ...Solver.properties,
  precision,
});

export const SftStage = Stage('sft', "Fine-tunes on episodes, with loss on the assistant's tokens only.", {
  model: startingWeights,
  episodes: Text('The `solve` stage that gives the episodes.'),
  keep: Choice(['all', 'passed'], { default: 'all', description: 'Which episodes to train on.' }),
  epochs: Count('Passes over the episodes.', 2, 10_000),
  batch_size: Count('Episodes per step.', 128),
  max_sequence_tokens: Count("Longer episodes lose their end; the model's own limit caps it.", 32_768),
  ...Optimizer(2e-5, 'linear', 0.03),
});

// Top-p would make the sampled and the trained distribution differ.
const { top_p: _, ...rolloutSolver } = Solver.properties;

export const RlStage = Stage('rl', 'Trains with DPPO on rewards from containers.', {
  model: startingWeights,
  tasks,
  loss: Choice(['dppo'], { default: 'dppo', description: 'The policy loss.' }),
  divergence: Choice(['tv', 'kl'], { default: 'tv', description: "How DPPO measures a token's drift." }),
  divergence_threshold: Positive('Tokens that drifted further are not pushed further.', 0.1),
  reward: Type.Optional(Text('The path of your own module that shapes the training reward.')),
  steps: Count('Optimiser steps.', 500),
  group_size: Type.Integer({ minimum: 2, maximum: 4096, default: 32, description: 'Episodes per task in a group.' }),
  groups_per_step: Count('Groups with unequal rewards that a step trains on.', 8, 4096),
  max_groups_per_step: Type.Optional(
    Count('Groups that a step looks at before it trains on what it has. 8 × `groups_per_step`, if left out.'),
  ),
  async_steps: Type.Integer({
    minimum: 0,
    maximum: 64,
    default: 4,
    description: 'How many steps rollouts may lag behind the learner; 0 is lockstep.',
  }),
  ...rolloutSolver,
  temperature: Positive('Sampling temperature.', 1),
  ...Optimizer(1e-6, 'constant', 0),
});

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

export const stageSchemas = {
  generate: GenerateStage,
  import: ImportStage,
  solve: SolveStage,
  sft: SftStage,
  rl: RlStage,
  evaluate: EvaluateStage,
};

export type Uses = keyof typeof stageSchemas;
export type StageSettings<U extends Uses = Uses> = Static<(typeof stageSchemas)[U]>;
export type Optimizer = Pick<StageSettings<'sft'>, keyof ReturnType<typeof Optimizer>>;
export type Precision = Optimizer['precision'];
