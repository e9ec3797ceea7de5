import { type Static, Type } from '@sinclair/typebox';
import { Choice, Count, Positive, Strict, Text } from '../fields.ts';
import { rlTrainer } from '../open-instruct.ts';
import { Overrides, Solver } from '../solver.ts';
import { Stage, tasks } from './common.ts';
import { Training, Validation } from './training.ts';

// Top-p would make the sampled and the trained distribution differ.
const { top_p: _, ...rolloutSolver } = Solver.properties;

const Share = (description: string, fallback: number) =>
  Type.Number({ minimum: 0, maximum: 1, default: fallback, description });

const Critic = Strict(
  {
    learning_rate: Positive("Its peak learning rate, on the policy's schedule.", 1e-6),
    value_clip: Positive("How far a step's updates may move a value.", 0.2),
    gamma: Share("GAE's discount, per sampled token.", 1),
    lambda: Share("GAE's λ. At 1, an advantage is the reward less the value.", 1),
  },
  { default: {}, description: "`ppo`'s critic, which starts from the policy's weights." },
);
export type Critic = Static<typeof Critic>;

const Collapse = Strict(
  {
    action: Choice(['stop', 'roll_back', 'ignore'], {
      default: 'stop',
      description: 'Stop and pass on an earlier checkpoint, or go back to one and train on with new tasks.',
    }),
    max_rollbacks: Count('After this many, a collapse stops the stage.', 2),
    window: Type.Integer({ minimum: 2, default: 10, description: 'Steps that are judged together.' }),
    reward_drop: Share("The share of the best window's reward whose loss is a collapse.", 0.5),
    entropy_factor: Type.Number({
      exclusiveMinimum: 1,
      default: 4,
      description: 'How many times higher entropy may get, or lower while reward falls.',
    }),
    mismatch: Positive('The `logprob_diff_mean` above which a sharp rise in it is a collapse.', 0.1),
  },
  { default: {}, description: 'What counts as a collapse, and what is done about one.' },
);
export type CollapseSettings = Static<typeof Collapse>;

const loss = {
  loss: Choice(['dppo', 'grpo', 'ppo'], { default: 'dppo', description: 'The policy loss.' }),
  divergence: Choice(['tv', 'kl'], { default: 'tv', description: "How `dppo` measures a token's drift." }),
  divergence_threshold: Positive('Under `dppo`, tokens that drifted further are not pushed further.', 0.1),
  clip_low: Positive('`grpo` and `ppo` clip the ratio at 1 less this.', 0.2, 1),
  clip_high: Positive('`grpo` and `ppo` clip the ratio at 1 plus this.', 0.272),
  advantages: Choice(['centred', 'standard'], {
    default: 'centred',
    description: "The reward less its group's mean; `standard` divides by their spread too. `ppo` uses its critic.",
  }),
  critic: Critic,
  kl_coefficient: Type.Number({ minimum: 0, default: 0, description: 'A penalty on leaving the starting weights.' }),
  kl_estimator: Choice(['k1', 'k2', 'k3', 'importance'], {
    default: 'k3',
    description: 'With d the log-ratio to them: d, d²/2, exp(−d) − 1 + d, or d times the importance ratio.',
  }),
  update_epochs: Count("Passes over each step's batch.", 1, 100),
  mini_batches: Count('Optimiser updates in each pass.', 1, 4096),
};

const batching = {
  steps: Count('Batches to train on. Under a constant schedule, raising it continues a run.', 500),
  group_size: Type.Integer({ minimum: 2, maximum: 4096, default: 32, description: 'Episodes per task in a group.' }),
  groups_per_step: Count('Groups that a step trains on.', 8, 4096),
  uniform_groups: Type.Optional(
    Choice(['replace', 'keep'], {
      description: 'What becomes of a group whose rewards are all equal. If left out, only `ppo` keeps it.',
    }),
  ),
  max_groups_per_step: Type.Optional(
    Count('Groups that a step looks at before it trains on what it has. 8 × `groups_per_step`, if left out.'),
  ),
  screen_size: Type.Optional(
    Type.Integer({ minimum: 2, description: 'A group is given up if this many first episodes have equal rewards.' }),
  ),
  rest_epochs: Type.Integer({
    minimum: 0,
    maximum: 100,
    default: 0,
    description: 'Passes over the tasks that one sits out after a group with equal rewards.',
  }),
  async_steps: Type.Integer({
    minimum: 0,
    maximum: 64,
    default: 4,
    description: "How many steps an episode's oldest token may lag behind the learner; 0 is lockstep.",
  }),
  slow_groups: Choice(['wait', 'drop'], {
    default: 'wait',
    description: 'Whether a step waits for a group that the next one could not use, or leaves it to go stale.',
  }),
};

export const RlStage = Stage('rl', 'Trains with DPPO, GRPO or PPO on rewards from containers.', {
  tasks,
  ...loss,
  reward: Type.Optional(Text('The path of your own module that shapes the training reward.')),
  shuffle_rewards: Type.Boolean({
    default: false,
    description: "A control: deals each group's rewards out at random, so that there is nothing to learn.",
  }),
  ...batching,
  ...rolloutSolver,
  temperature: Positive('Sampling temperature.', 1),
  ...Training({ learning_rate: 1e-6, schedule: 'constant', warmup_ratio: 0, loss_reduction: 'token', save_every: 20 }),
  validation: Validation(Overrides(Solver.properties)),
  ...rlTrainer,
  collapse: Collapse,
  max_logprob_mismatch: Positive("The stage fails if a step's `logprob_diff_mean` is higher.", 0.5),
});
