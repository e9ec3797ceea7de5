import { Choice, Count, Text } from '../fields.ts';
import { Solver } from '../solver.ts';
import { Stage } from './common.ts';
import { Training, Validation } from './training.ts';

export const SftStage = Stage('sft', "Fine-tunes on episodes, with loss on the assistant's tokens only.", {
  episodes: Text('The `solve` stage that gives the episodes.'),
  keep: Choice(['all', 'passed'], { default: 'all', description: 'Which episodes to train on.' }),
  epochs: Count('Passes over the episodes.', 2, 10_000),
  batch_size: Count('Episodes per step.', 128),
  max_sequence_tokens: Count("Longer episodes lose their end; the model's own limit caps it.", 32_768),
  ...Training({
    learning_rate: 2e-5,
    schedule: 'linear',
    warmup_ratio: 0.03,
    loss_reduction: 'sequence',
    save_every: 1000,
  }),
  validation: Validation(Solver.properties),
});
