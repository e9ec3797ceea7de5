import { Type } from '@sinclair/typebox';
import { Choice, Count, Positive, Text } from '../fields.ts';
import { Solver } from '../solver.ts';
import { Optimizer, Stage, startingWeights, tasks } from './common.ts';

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
