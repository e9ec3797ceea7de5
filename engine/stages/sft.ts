import type { StageSettings } from '../../schemas/stages/index.ts';
import { isPass } from '../agent/outcome.ts';
import { locateWeights, type WeightsSource } from '../models/source.ts';
import { demonstrations } from '../training/demonstrations.ts';
import { optimizerOf, total, trainingJob } from '../training/trainer.ts';
import type { StageKind } from './stage.ts';

const VERSION = 1;

type Sft = Omit<StageSettings<'sft'>, 'model'> & { model: WeightsSource };

export const sft: StageKind<'sft', Sft> = {
  resolve: async (settings, scope) => ({
    ...settings,
    model: await scope.weights('model', settings.model),
    episodes: await scope.stage('episodes', settings.episodes, 'episodes'),
  }),

  job(stage, context) {
    const { store, seed, generation } = context;
    const { epochs, batch_size, max_sequence_tokens, keep } = stage;
    const settings = { epochs, batch_size, max_sequence_tokens, seed };
    const episodes = (context.input(stage.episodes).episodes ?? []).filter(
      ({ outcome }) => outcome.kind !== 'lost' && (keep === 'all' || isPass(outcome)),
    );
    const refs = episodes.map(({ ref }) => ref);
    return trainingJob(
      {
        identity: { VERSION, generation, settings, refs },
        start: locateWeights(stage.model, context),
        optimizer: optimizerOf(stage),
        loss: { kind: 'sft' },
        tasks: episodes.map(({ digest }) => digest),
        source: (learner) => demonstrations(refs, settings, store, learner.format),
        summarize: (history) => ({
          episodes: total(history, 'episodes') / epochs,
          truncated: total(history, 'truncated') / epochs,
          tokens: total(history, 'tokens'),
          trained_tokens: total(history, 'trained_tokens'),
          first_loss: history[0]?.loss,
          last_loss: history.at(-1)?.loss,
        }),
      },
      store,
    );
  },
};
