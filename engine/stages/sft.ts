import type { StageSettings } from '../../schemas/stages/index.ts';
import { isPass } from '../agent/outcome.ts';
import { demonstrations } from '../training/demonstrations.ts';
import { total } from '../training/history.ts';
import { trainingJob } from '../training/job.ts';
import { type Objective, resolveTraining, type Training } from '../training/training.ts';
import type { StageKind } from './stage.ts';

const VERSION = 1;

interface Sft
  extends Pick<StageSettings<'sft'>, 'episodes' | 'keep' | 'epochs' | 'batch_size' | 'max_sequence_tokens'> {
  training: Training;
  objective: Objective;
}

export const sft: StageKind<'sft', Sft> = {
  async resolve(settings, scope) {
    const { keep, epochs, batch_size, max_sequence_tokens, loss_reduction } = settings;
    return {
      training: await resolveTraining(settings, scope),
      episodes: await scope.stage('episodes', settings.episodes, 'episodes'),
      objective: { loss: { kind: 'sft', reduction: loss_reduction }, update_epochs: 1, mini_batches: 1 },
      ...{ keep, epochs, batch_size, max_sequence_tokens },
    };
  },

  job({ training, objective, ...stage }, context) {
    const { store, seed } = context;
    const { epochs, batch_size, max_sequence_tokens, keep } = stage;
    const settings = { epochs, batch_size, max_sequence_tokens, seed };
    const episodes = (context.input(stage.episodes).episodes ?? []).filter(
      ({ outcome }) => outcome.kind !== 'lost' && (keep === 'all' || isPass(outcome)),
    );
    const refs = episodes.map(({ ref }) => ref);
    return trainingJob(
      training,
      {
        identity: { VERSION, settings, refs },
        objective,
        tasks: episodes.map(({ digest }) => digest),
        source: ({ format }) => demonstrations(refs, settings, store, format),
        summarize: (history) => ({
          episodes: total(history, 'episodes') / epochs,
          truncated: total(history, 'truncated') / epochs,
          tokens: total(history, 'tokens'),
          trained_tokens: total(history, 'trained_tokens'),
          first_loss: history[0]?.loss,
          last_loss: history.at(-1)?.loss,
        }),
      },
      context,
    );
  },
};
