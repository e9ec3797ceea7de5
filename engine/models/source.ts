import assert from 'node:assert';
import type { ServedModel } from '../../schemas/models.ts';
import { FatalError } from '../errors.ts';
import type { StageContext } from '../stages/stage.ts';
import { localFolder, type Weights } from './weights.ts';

export type WeightsSource = Weights | { provider: 'stage'; stage: string; step?: number };

/** Where a stage's model comes from. */
export type ModelSource = ServedModel | WeightsSource;

export interface LocatedWeights {
  id: string;
  /** Task digests, as far as this store knows. */
  trained_on: string[];
  folder(signal: AbortSignal): Promise<string>;
}

export function locateWeights(source: WeightsSource, { store, input }: StageContext): LocatedWeights {
  if (source.provider === 'huggingface')
    return { id: source.id, trained_on: [], folder: (signal) => localFolder(source, signal) };
  const { weights } = input(source.stage);
  assert(weights, 'A stage that gives no weights is refused as a model.');
  const { stage, step } = source;
  const { checkpoints = {}, trained_on } = weights;
  if (step === undefined) return { id: weights.id, trained_on, folder: async () => store.path(weights.ref) };
  const id = checkpoints[step];
  if (!id) {
    throw new FatalError(
      `${stage} has no checkpoint of step ${step}; it kept: ${Object.keys(checkpoints).join(', ')}. ` +
        `A step is kept if the recipe names it before it is trained; --fresh ${stage} trains again.`,
    );
  }
  return { id, trained_on, folder: async () => store.path(weights.ref, checkpointFolder(step)) };
}

/** Where a training stage's result holds the weights of a step. */
export const checkpointFolder = (step: number): string => `checkpoints/${step}`;

export const knownByName = ({ model, revision }: ServedModel): string =>
  `"${model}" is known only by its name${revision ? ' and revision' : ''}. If it has changed, set a new revision or use --fresh.`;
