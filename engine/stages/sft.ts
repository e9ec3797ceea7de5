import type { StageSettings } from '../../schemas/stages/index.ts';
import { FatalError } from '../errors.ts';
import { resolveHandover } from '../open-instruct/handover.ts';
import { Mixture } from '../training/data/mixture.ts';
import { type MixtureSource, resolveSources } from '../training/data/sources.ts';
import { type Batching, Demonstrations } from '../training/demonstrations.ts';
import { column, type StepMetrics, total } from '../training/history.ts';
import { trainingJob } from '../training/job.ts';
import { type Objective, resolveTraining, type Training } from '../training/training.ts';
import type { StageKind } from './stage.ts';

const VERSION = 2;

interface Sft {
  training: Training;
  objective: Objective;
  data: MixtureSource[];
  batching: Batching;
  handover?: StageSettings<'sft'>;
}

export const sft: StageKind<'sft', Sft> = {
  async resolve(settings, scope) {
    const { epochs, batch_size, max_sequence_tokens, overlong, loss_reduction } = settings;
    return {
      training: await resolveTraining(settings, scope),
      objective: { loss: { kind: 'sft', reduction: loss_reduction }, update_epochs: 1, mini_batches: 1 },
      data: await resolveSources(settings, scope),
      batching: { epochs, batch_size, max_sequence_tokens, overlong },
      handover: await resolveHandover(settings, scope),
    };
  },

  job({ training, objective, data, batching, handover }, context) {
    const mixture = new Mixture(data, context);
    return trainingJob(
      training,
      {
        identity: { VERSION, batching, mixture: mixture.identity },
        objective,
        demonstrated: mixture.tasks,
        handover: handover && { stage: handover, mixture },
        prepare: ({ signal }) => mixture.open(signal),
        source: async ({ format }, _, { signal }) =>
          new Demonstrations(await mixture.open(signal), batching, context.seed, format),
        curve: { name: 'loss', column: 'loss' },
        count: (history) => count(history, batching),
      },
      context,
    );
  },
};

function count(history: StepMetrics[], { epochs }: Batching): object {
  if (column(history, 'loss').length === 0)
    throw new FatalError('Every episode was too long to train on. Raise max_sequence_tokens.');
  const perEpoch = (name: string) => total(history, name) / epochs;
  return {
    episodes: perEpoch('episodes'),
    truncated: perEpoch('truncated'),
    too_long: perEpoch('too_long'),
    refused_by_template: perEpoch('refused_by_template') || undefined,
    tokens: total(history, 'tokens'),
    trained_tokens: total(history, 'trained_tokens'),
  };
}
