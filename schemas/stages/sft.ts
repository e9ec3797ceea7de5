import { Choice, Count } from '../fields.ts';
import { sftTrainer } from '../open-instruct.ts';
import { Solver } from '../solver.ts';
import { Stage } from './common.ts';
import { Filters, Sources } from './sft-data.ts';
import { Training, Validation } from './training.ts';

export const SftStage = Stage('sft', "Fine-tunes on episodes, with loss on the assistant's tokens only.", {
  episodes: Sources,
  ...Filters.properties,
  epochs: Count('Passes over the episodes.', 2, 10_000),
  batch_size: Count('Episodes per step.', 128),
  max_sequence_tokens: Count("Tokens in one episode; the model's own limit caps it.", 32_768),
  overlong: Choice(['truncate', 'drop'], {
    default: 'truncate',
    description: 'Whether a longer episode loses its end, or is left out of its batch.',
  }),
  ...Training({
    learning_rate: 2e-5,
    schedule: 'linear',
    warmup_ratio: 0.03,
    loss_reduction: 'sequence',
    save_every: 1000,
  }),
  validation: Validation(Solver.properties),
  ...sftTrainer,
});
