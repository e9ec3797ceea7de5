import type { CollapseSettings, Critic } from '../../schemas/stages/rl.ts';
import type { TrainingSettings } from '../../schemas/stages/training.ts';
import type { ResolvedSolver, SolverSettings } from '../agent/solver.ts';
import { isRecord } from '../collections.ts';
import type { WeightsSource } from '../models/source.ts';
import type { Handover } from '../open-instruct/handover.ts';
import type { Scope } from '../recipe/scope.ts';
import type { ModelServers } from '../serving/model-servers.ts';
import type { Loss, TrainingSequence } from '../serving/protocol.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { StepMetrics } from './history.ts';
import type { Timeline } from './timeline.ts';
import { resolveValidation, type Validation, type ValidationSettings } from './validation.ts';

/** The settings that `sft` and `rl` share, resolved. */
export interface Training extends Pick<TrainingSettings, 'save_every' | 'keep_last' | 'tracking'> {
  model: WeightsSource;
  /** All of it can change the weights. */
  optimizer: Omit<TrainingSettings, 'model' | 'loss_reduction' | 'save_every' | 'keep_last' | 'tracking'>;
  validation?: Validation;
}

/** What `sft` and `rl` do differently. */
export interface Method {
  /** All that can change a step's batch. */
  identity: object;
  objective: Objective;
  /** Left out if only the source can tell. Otherwise a longer run can go on from a shorter one. */
  steps?: number;
  /** Plays its episodes, if its batches are sampled from the weights that it trains. */
  solver?: ResolvedSolver;
  collapse?: CollapseSettings;
  max_logprob_mismatch?: number;
  /** The tasks that `solver` plays. */
  played?: TaskRef[];
  /** The digests of the tasks whose stored episodes it may train on. */
  demonstrated?: string[];
  /** What can be done, or can fail, before any GPU is taken. */
  prepare?(work: WorkContext): Promise<unknown>;
  source(servers: ModelServers, timeline: Timeline, work: WorkContext): Promise<BatchSource>;
  /** With `trainer: open_instruct`, which then takes the place of `source` and `count`. */
  handover?: Handover;
  /** The stage's metrics give the first and the last value of this column, under this name. */
  curve: { name: string; column: string };
  /** Its other metrics. */
  count(history: StepMetrics[]): object;
}

/** One trainer's way to a stage's weights. */
export interface Route {
  /** Of the final weights. */
  key: string;
  /** Commits them. */
  train(work: WorkContext): Promise<void>;
  count(history: StepMetrics[]): object | Promise<object | undefined>;
}

/** How a batch becomes updates. */
export interface Objective {
  loss: Loss;
  update_epochs: number;
  mini_batches: number;
  /** With one, each sequence's `advantage` arrives as its reward. */
  critic?: Critic;
}

export interface StoredBatch {
  file: string;
  lines: number;
}

export type Batch = { metrics?: Record<string, number> } & ({ sequences: TrainingSequence[] } | StoredBatch);

export interface BatchSource extends AsyncDisposable {
  steps: number;
  /** Steps count from 1, and are asked for in order. */
  batch(step: number): Promise<Batch>;
  /** No step up to this one will be asked for again. */
  settled?(step: number): Promise<void>;
  /** Ends the source, and forgets all that was sampled for this step and later ones. */
  discard?(step: number): Promise<void>;
}

/** `solver` is what validation plays with, where its own settings say nothing. */
export async function resolveTraining(
  settings: TrainingSettings & { validation?: ValidationSettings },
  scope: Scope,
  solver?: SolverSettings,
): Promise<Training> {
  const { learning_rate, schedule, warmup_ratio, warmup_steps, weight_decay, max_grad_norm } = settings;
  const { precision, fp32_head, lora, save_every, keep_last, tracking, validation } = settings;
  return {
    model: await scope.weights('model', settings.model),
    optimizer: {
      ...{ learning_rate, schedule, warmup_ratio, warmup_steps, weight_decay, max_grad_norm },
      ...{ precision, fp32_head, lora },
    },
    validation: isRecord(validation) ? await resolveValidation(validation, scope, solver) : undefined,
    save_every,
    keep_last,
    tracking,
  };
}
