import { rm } from 'node:fs/promises';
import type { Critic } from '../../schemas/stages/rl.ts';
import { mean, range, sum } from '../collections.ts';
import { readJsonLines, writeJsonLines } from '../json-lines.ts';
import type { Random } from '../random.ts';
import type { LearnerClient } from '../serving/learner.ts';
import type { Loss, TrainingSequence, TrainMetrics } from '../serving/protocol.ts';
import type { Workspace } from '../store/workspace.ts';
import { gae } from './advantages.ts';
import { column } from './history.ts';
import type { Batch, Objective, StoredBatch, Training } from './training.ts';

export interface Lesson {
  learner: LearnerClient;
  objective: Objective;
  optimizer: Training['optimizer'];
  /** The share of each peak learning rate that this step gets. */
  rateShare: number;
  random: Random;
  workspace: Workspace;
}

/** Makes one step's updates, and returns their metrics. An empty batch makes none. */
export async function learn(batch: Batch, lesson: Lesson): Promise<Record<string, number>> {
  const { learner, objective, workspace } = lesson;
  const { critic } = objective;
  if ('sequences' in batch) return withFile(batch.sequences, workspace, (stored) => learn(stored, lesson));
  if (batch.lines === 0) return {};
  if (!critic) return update(batch, lesson);
  const values = await learner.values({ batch: batch.file });
  return withFile(withAdvantages(batch.file, values, critic), workspace, (stored) => update(stored, lesson));
}

async function update({ file, lines }: StoredBatch, lesson: Lesson): Promise<Record<string, number>> {
  const { learner, objective, optimizer, rateShare, random } = lesson;
  const { loss, update_epochs, mini_batches, critic } = objective;
  const { weight_decay, max_grad_norm } = optimizer;
  const policy: TrainMetrics[] = [];
  const value: TrainMetrics[] = [];
  for (const part of range(update_epochs).flatMap(() => split(lines, mini_batches, random))) {
    const train = (loss: Loss, peak: number) =>
      learner.train({ batch: file, lines: part, loss, learning_rate: peak * rateShare, weight_decay, max_grad_norm });
    policy.push(await train(loss, optimizer.learning_rate));
    if (!critic) continue;
    const { value_clip, learning_rate } = critic;
    value.push(await train({ kind: 'value', reduction: loss.reduction, value_clip }, learning_rate));
  }

  const [first] = policy as [TrainMetrics];
  const averages = Object.keys(first).map((name) => [name, mean(column(policy, name))]);
  // Later updates see weights that this batch has moved, which is no fault of the sampler's.
  const mismatch = Object.entries(first).filter(([name]) => name.startsWith('logprob_diff'));
  return {
    ...Object.fromEntries([...averages, ...mismatch]),
    tokens: sum(column(policy, 'tokens')) / update_epochs,
    trained_tokens: sum(column(policy, 'trained_tokens')) / update_epochs,
    seconds: sum(column([...policy, ...value], 'seconds')),
    ...(critic && { value_loss: mean(column(value, 'loss')), value_mean: mean(column(value, 'value_mean')) }),
  };
}

/** The line numbers of a batch, dealt into mini-batches that differ in size by one at most. */
function split(lines: number, parts: number, random: Random): number[][] {
  const order = parts > 1 ? random.shuffled(range(lines)) : range(lines);
  return range(Math.min(parts, lines)).map((part) => order.filter((_, place) => place % parts === part));
}

async function* withAdvantages(file: string, values: number[][], critic: Critic): AsyncGenerator<TrainingSequence> {
  let line = 0;
  for await (const sequence of readJsonLines<TrainingSequence & { advantage: number }>(file)) {
    const predicted = values[line++] as number[];
    const advantages = gae(sequence.advantage, predicted, critic);
    const perToken = (sampled: number[]) => {
      let next = 0;
      return sequence.mask.map((isSampled) => (isSampled ? (sampled[next++] as number) : 0));
    };
    yield {
      ...sequence,
      advantage: perToken(advantages),
      values: perToken(predicted),
      returns: perToken(advantages.map((advantage, token) => advantage + (predicted[token] as number))),
    };
  }
}

async function withFile<T>(
  sequences: Iterable<TrainingSequence> | AsyncIterable<TrainingSequence>,
  workspace: Workspace,
  use: (batch: StoredBatch) => Promise<T>,
): Promise<T> {
  const file = workspace.draft();
  try {
    return await use({ file, lines: await writeJsonLines(file, sequences) });
  } finally {
    await rm(file, { force: true });
  }
}
