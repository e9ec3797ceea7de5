import { randomUUID } from 'node:crypto';
import { readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Optimizer } from '../../schemas/stages/index.ts';
import { sum } from '../collections.ts';
import { keyOf } from '../hash.ts';
import type { LocatedWeights } from '../models/source.ts';
import type { Job, WorkContext } from '../stages/stage.ts';
import { type Ref, readJson, type Store, writeJson } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import type { Learner, Loss, TrainingSequence } from './learner.ts';
import { learningRate } from './schedule.ts';

export type StepMetrics = Record<string, number>;

export interface Batch {
  sequences: TrainingSequence[];
  metrics?: StepMetrics;
}

/** Where the batches come from: the one thing that SFT and RL do differently. */
export interface BatchSource extends AsyncDisposable {
  steps: number;
  /** Steps count from 1, and are asked for in order. */
  batch(step: number): Promise<Batch>;
  /** No step up to this one will be asked for again. */
  settled?(step: number): Promise<void>;
}

export interface Training {
  identity: object;
  start: LocatedWeights;
  optimizer: Optimizer;
  loss: Loss;
  /** The digests of the tasks that it may train on. */
  tasks: string[];
  source(learner: Learner, workspace: Workspace, work: WorkContext): Promise<BatchSource>;
  summarize(history: StepMetrics[]): object;
}

/** A checkpoint is written as often as keeps its cost under this share of the time: every step, for a tiny model. */
const CHECKPOINT_TIME_SHARE = 0.05;
const CHECKPOINT = /^checkpoint-(\d+)$/;

export const optimizerOf = ({
  learning_rate,
  schedule,
  warmup_ratio,
  weight_decay,
  max_grad_norm,
  precision,
}: Optimizer): Optimizer => {
  return { learning_rate, schedule, warmup_ratio, weight_decay, max_grad_norm, precision };
};

export const total = (history: StepMetrics[], name: string): number =>
  sum(history.map((metrics) => metrics[name] ?? 0));

/** A job with one item, the final weights. */
export function trainingJob(training: Training, store: Store): Job {
  const { start, optimizer, loss, tasks } = training;
  const key = keyOf({ ...training.identity, start: start.id, optimizer, loss });
  const refs = { weights: `weights/${key}`, workspace: `training/${key}` };
  return {
    identity: { key },
    work: () => [
      {
        resource: 'gpus',
        unit: 'model',
        items: [refs.weights],
        perform: (_, work) => train(training, store, refs, work),
      },
    ],
    async finish() {
      const { id, history } = await store.read<{ id: string; history: StepMetrics[] }>(refs.weights, 'training.json');
      const files = await readdir(store.path(refs.weights));
      return {
        metrics: { steps: history.length, ...training.summarize(history) },
        weights: { ref: refs.weights, id, trained_on: [...new Set([...start.trained_on, ...tasks])] },
        links: {
          ...Object.fromEntries(files.map((file) => [file, `${refs.weights}/${file}`])),
          training: refs.workspace,
        },
      };
    },
  };
}

async function train(
  training: Training,
  store: Store,
  refs: Record<'weights' | 'workspace', Ref>,
  work: WorkContext,
): Promise<void> {
  const { optimizer, loss } = training;
  const workspace = await Workspace.claim(store, refs.workspace);
  const latest = (await checkpoints(workspace)).at(-1);
  const history = latest ? await readJson<StepMetrics[]>(workspace.path(latest, 'history.json')) : [];
  const folder = latest ? workspace.path(latest) : await training.start.folder(work.signal);

  const { Learner } = await import('./learner.ts');
  await using learner = await Learner.start(
    { folder, precision: optimizer.precision, resume: latest !== undefined },
    work,
  );
  await using source = await training.source(learner, workspace, { ...work, signal: learner.signal });
  const { steps } = source;
  work.emit({ event: 'step', step: history.length, steps, metrics: {} });

  let checkpointDue = 0;
  for (let step = history.length + 1; step <= steps; step++) {
    const { sequences, metrics } = await source.batch(step);
    const learning_rate = learningRate(optimizer, step, steps);
    const { weight_decay, max_grad_norm } = optimizer;
    const learned =
      sequences.length > 0 ? await learner.train({ loss, learning_rate, weight_decay, max_grad_norm, sequences }) : {};
    history.push({ step, learning_rate, ...metrics, ...learned });

    if (step < steps && performance.now() >= checkpointDue) {
      const started = performance.now();
      await workspace.add(`checkpoint-${step}`, async (draft) => {
        await learner.save(draft, { optimizer: true });
        await writeJson(join(draft, 'history.json'), history);
      });
      // The learner copies the tokenizer from the folder that it started with, so that one has to stay.
      await prune(workspace, [`checkpoint-${step}`, latest]);
      await source.settled?.(step);
      checkpointDue = started + (performance.now() - started) / CHECKPOINT_TIME_SHARE;
    }
    work.emit({ event: 'step', step, steps, metrics: { ...metrics, ...learned } });
  }

  await store.commit(refs.weights, async (draft) => {
    await learner.save(draft, { optimizer: false });
    await writeJson(join(draft, 'training.json'), { id: randomUUID(), history });
    await writeFile(join(draft, 'metrics.jsonl'), history.map((metrics) => `${JSON.stringify(metrics)}\n`).join(''), {
      flush: true,
    });
  });
  await prune(workspace, []);
  await source.settled?.(steps);
}

/** Oldest first. */
async function checkpoints(workspace: Workspace): Promise<string[]> {
  const stepOf = (name: string) => Number(CHECKPOINT.exec(name)?.[1]);
  return (await workspace.list()).filter((name) => CHECKPOINT.test(name)).sort((a, b) => stepOf(a) - stepOf(b));
}

async function prune(workspace: Workspace, keep: (string | undefined)[]): Promise<void> {
  for (const name of await checkpoints(workspace)) if (!keep.includes(name)) await workspace.remove(name);
}
