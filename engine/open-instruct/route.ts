import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { StageContext } from '../stages/stage.ts';
import type { Method, Route, Training } from '../training/training.ts';
import { type Handover, scratchRef } from './handover.ts';

/** Raise it when the same settings would give the trainer other data or flags. */
const VERSION = 1;

export function handoverRoute(
  handover: Handover,
  start: string,
  training: Training,
  method: Method,
  context: StageContext,
): Route {
  const { store, seed, generation, namedSteps, title } = context;
  const { stage } = handover;
  const unsaved = namedSteps.find((step) => stage.uses === 'sft' || (step % stage.save_every && step !== stage.steps));
  if (unsaved) {
    throw new FatalError(
      `${title}@${unsaved} would not exist: open_instruct keeps the steps of rl that save_every divides, and none of sft.`,
    );
  }
  const { folder, setup, secrets, image_repository, ...options } = { image_repository: '', ...stage.open_instruct };
  const { identity, objective, steps } = method;
  const { optimizer } = training;
  const key = keyOf({ VERSION, options, seed, generation, identity, objective, steps, optimizer, start });
  return {
    key,
    train: async (work) => (await import('./run.ts')).train(handover, training, key, context, work),
    count: () => store.find<object>(scratchRef(key), 'counts.json'),
  };
}
