import type { Gpus } from '../../schemas/gpus.ts';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import type { StageSettings, Uses } from '../../schemas/stages/index.ts';
import type { Resource } from '../../temporal.config.ts';
import type { Lost, Outcome } from '../agent/outcome.ts';
import type { Scope } from '../recipe/scope.ts';
import type { StageEvent } from '../runs/events.ts';
import type { SandboxOpener } from '../sandbox/supported.ts';
import type { Ref, Store } from '../store/store.ts';
import type { TaskRef } from '../tasks/task.ts';

/** What a stage kind must say. Resume, reuse, fan-out and retries are the same for all of them. */
export interface StageKind<U extends Uses = Uses, Resolved = unknown> {
  /** Replaces names and paths with what they stand for. The result is plain data. */
  resolve(settings: StageSettings<U>, scope: Scope): Promise<Resolved>;
  /** Depends on its arguments alone, so every worker arrives at the same job. */
  job(settings: Resolved, context: StageContext): Job;
}

/** `variables` stands for the allowed variables, as they were where the recipe was read. */
export type ResolvedSandbox = SandboxSettings & { variables?: string };

export interface StageContext {
  store: Store;
  /** "recipe/stage", for people. It goes into no key. */
  title: string;
  seed: number;
  /** Goes into every item's key, so that `--fresh` makes new ones. */
  generation: number;
  sandbox: ResolvedSandbox;
  /** The steps of this stage that others name, as in `policy@200`. */
  namedSteps: number[];
  /** Stays out of every key. */
  gpus: Gpus;
  /** The result of a stage that this one needs. */
  input(stage: string): Manifest;
}

export interface Job {
  /** All that can change the result, and nothing else. Its hash is the stage's key. */
  identity: object;
  /** What the user should know when earlier work is reused. */
  reuseCaveat?: string;
  /** Where listing the items is slow: how many there are, and the store's folder that they go into. */
  size?: { unit: string; total: number; folder: Ref };
  work(): Work[];
  /** Gathers the items. One that is missing was lost, and `lost` says why. */
  finish(lost: (item: Ref) => Promise<Lost>): Promise<Gathered>;
}

/** Items that are made the same way. An item is done when it exists in the store. */
export interface Work {
  resource: Resource;
  /** What the items are called in plans and progress. */
  unit: string;
  items: Ref[];
  /** Container work gets one index at a time. Any other gets all that are left, to share its set-up. */
  perform(indexes: number[], context: WorkContext): Promise<void>;
}

export interface WorkContext {
  signal: AbortSignal;
  /** Waits for a free slot under `sandbox.concurrency`. */
  openSandbox: SandboxOpener;
  emit(event: StageEvent): void;
  /** `task` groups an episode with the others of its task, so that one bad task is not taken for an outage. */
  recordLost(item: Ref, lost: Lost, task?: string): Promise<void>;
  /** A file in the run's folder. */
  logPath(name: string): string;
}

export interface EpisodeEntry {
  task: string;
  digest: string;
  attempt: number;
  ref: Ref;
  outcome: Outcome | Lost;
  /** In an `evaluate` stage. */
  model?: string;
  suite?: string;
}

export interface TrainedWeights {
  ref: Ref;
  /** New for each training, since two with the same key need not give the same weights. */
  id: string;
  /** The ids of the checkpoints under `ref`, by step. */
  checkpoints?: Record<number, string>;
  /** The digests of the tasks that it, or a model that it started from, was trained on. */
  trained_on: string[];
}

export interface Gathered {
  metrics: object;
  /** One line for each different reason why items were lost. Any makes the stage incomplete. */
  losses?: string[];
  tasks?: TaskRef[];
  episodes?: EpisodeEntry[];
  weights?: TrainedWeights;
  /** Links to put in the stage's folder, by name. */
  links?: Record<string, Ref>;
  /** Text files to put there, by name. */
  files?: Record<string, string>;
}

/** A stage's result, in manifest.json. */
export interface Manifest extends Omit<Gathered, 'links' | 'files'> {
  uses: Uses;
  status: 'done' | 'incomplete';
}

/** The sandbox settings that can change a result. */
export function sandboxIdentity(settings: ResolvedSandbox): object {
  const { backend, network, memory_mb, storage_mb, max_processes, variables } = settings;
  return { backend, network, memory_mb, storage_mb, max_processes, variables };
}

const MAX_LOSSES = 5;

export function describeLosses(losses: { task: string; outcome: Lost }[]): string[] {
  const firstOfEach = new Map(losses.toReversed().map(({ task, outcome }) => [outcome.detail, task]));
  return [...firstOfEach].slice(-MAX_LOSSES).map(([detail, task]) => `${task}: ${detail}`);
}
