import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import type { Job, StageContext } from '../stages/stage.ts';
import { gatherResult, resultRef } from '../training/result.ts';
import type { Method, Training } from '../training/training.ts';
import { type Handover, scratchRef } from './handover.ts';

/** Raise it when the same settings would give the trainer other data or flags. */
const VERSION = 1;

export function handoverJob(handover: Handover, training: Training, method: Method, context: StageContext): Job {
  const { store, seed, generation, namedSteps, title } = context;
  const { stage } = handover;
  const unsaved = namedSteps.find((step) => stage.uses === 'sft' || (step % stage.save_every && step !== stage.steps));
  if (unsaved) {
    throw new FatalError(
      `${title}@${unsaved} would not exist: open_instruct keeps the steps of rl that save_every divides, and none of sft.`,
    );
  }
  const start = locateWeights(training.model, context);
  const { folder, setup, secrets, image_repository, ...options } = { image_repository: '', ...stage.open_instruct };
  const { identity, objective, steps } = method;
  const { optimizer } = training;
  const key = keyOf({ VERSION, options, seed, generation, identity, objective, steps, optimizer, start: start.id });
  return {
    identity: { key },
    work: () => [
      {
        resource: 'gpus',
        unit: 'model',
        items: [resultRef(key)],
        perform: async (_, work) => (await import('./run.ts')).train(handover, training, key, context, work),
      },
    ],
    async finish() {
      const counts = await store.find<object>(scratchRef(key), 'counts.json');
      const figure = stage.uses === 'rl' ? (['reward', 'mean_reward'] as const) : (['loss', 'loss'] as const);
      return gatherResult(store, key, [...new Set([...start.trained_on, ...method.tasks])], (history) => ({
        ...counts,
        [`first_${figure[0]}`]: history[0]?.[figure[1]],
        [`last_${figure[0]}`]: history.at(-1)?.[figure[1]],
      }));
    },
  };
}
