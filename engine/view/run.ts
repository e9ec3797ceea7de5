// What the pages show. A store's runs and Harbor's jobs are both read into these.
import type { Uses } from '../../schemas/stages/index.ts';
import type { ModelSource } from '../models/source.ts';
import type { SuiteMetrics } from '../report/result.ts';
import type { Status } from '../runs/results.ts';
import type { RunStatus } from '../runs/status.ts';
import type { TaskRef, TaskSummary } from '../tasks/task.ts';
import type { TrainingRecord } from '../training/result.ts';
import type { Episodes } from './episodes.ts';

/** What is known of a run without reading its logs or trials. */
export interface RunEntry {
  id: string;
  name: string;
  started?: Date;
  /** With no result, a run is `stopped` if a later one has its name. */
  status: Status | 'running' | 'silent' | 'stopped';
  /** Whether no later run has its name. */
  is_latest: boolean;
  stages(): Promise<Stage[]>;
  progress(): Promise<Progress>;
}

const SILENT_AFTER_MS = 30 * 60_000;

/** Files cannot tell a killed run from a slow one, so one that has long written nothing is only called silent. */
export const unfinishedStatus = (written_ms: number) =>
  Date.now() - written_ms > SILENT_AFTER_MS ? 'silent' : 'running';

export interface Run extends Omit<RunEntry, 'stages'> {
  stages: Stage[];
}

export interface Stage {
  name: string;
  uses: Uses | 'harbor';
  needs: string[];
  seed?: number;
  settings?: unknown;
  /** The folder of its result, once it has one. */
  ref?: string;
  metrics?: object;
  notes: string[];
  /** What it was made from. Unlike `needs`, this leaves out the tasks that it was only kept apart from. */
  inputs: Input[];
  sets(): Promise<EpisodeSet[]>;
  training?(): Promise<Pick<TrainingRecord, 'history'> & Partial<TrainingRecord>>;
  corpus?: Corpus;
}

export type Input = { role: string } & (ModelSource | { provider: 'data'; name: string });

export interface Corpus {
  tasks(): Promise<TaskRef[]>;
  summaries(tasks: TaskRef[]): Promise<(TaskRef & TaskSummary)[]>;
  axes(): Promise<Axes>;
}

/** Each task's metadata, by its name. */
export type Axes = Map<string, TaskSummary['metadata']>;

/** Episodes that are listed together. Its name is its own within its stage. */
export interface EpisodeSet {
  name: string;
  /** Only the first two are one model's, so only those are compared. */
  kind: 'scored' | 'validation' | 'rollouts' | 'unfinished';
  model?: string;
  suite?: string;
  /** Who played them. A mean over seeds has several. */
  players: ModelSource[];
  /** The stage that gave the tasks. */
  tasks?: string;
  metrics?: SuiteMetrics;
  episodes: Episodes;
}

export type Progress = Pick<RunStatus, 'stages' | 'spent_usd' | 'budget_usd'> & { last_heard?: number };
