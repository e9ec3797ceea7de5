// Types only: these cross Temporal, so workflows use them too.
import type { Uses } from '../../schemas/stages/index.ts';
import type * as shipped from '../../temporal.config.ts';
import type { Resource } from '../../temporal.config.ts';

export type Status = 'done' | 'incomplete' | 'failed' | 'cancelled';

/** One start of a recipe. Its folder holds the resolved recipe, the logs and the result. */
export interface RunRef {
  store_id: string;
  folder: string;
}

export type Config = typeof shipped;

/** Fixed when a run opens. It is in history, so workflows replay the same on a worker that is set up otherwise. */
export interface Tuning extends Pick<Config, 'timeouts' | 'retry' | 'outages' | 'fan_out'> {
  /** How long an outage is waited for, and how long if nothing has worked yet. */
  patience: { outage_s: number; at_start_s: number };
}

/** What a user can change while a run is under way. */
export interface Control {
  paused: boolean;
  concurrency: number;
}

export interface RunOutline {
  run: RunRef;
  tuning: Tuning;
  concurrency: number;
  /** Each comes after those that it needs. */
  stages: { name: string; needs: string[] }[];
}

export interface StageRef {
  run: RunRef;
  stage: string;
  /** The result folders of the stages that it needs. */
  inputs: Record<string, string>;
}

export interface PendingWork {
  resource: Resource;
  /** Of items, for container work. Any other is done all at once, and counts as one. */
  count: number;
}

/** A lost item that an outage would explain. */
export interface Suspect {
  position: number;
  task: string;
  reason: string;
}

export interface Performed {
  /** How many of its positions the activity got through. It hands back the rest. */
  performed: number;
  /** Signs that services work: items made, steps trained, and items lost through their own fault. */
  made: number;
  suspects: Suspect[];
  /** Why no item can be made for now. */
  blocked?: string;
  /** Why this run may make no more. */
  stop?: string;
}

export interface StageProduct {
  status: 'done' | 'incomplete';
  ref: string;
  reused: boolean;
  notes: string[];
}

/** How a stage ended, as history holds it. */
export type StageEnd = StageProduct | { status: 'failed' | 'cancelled'; error: string };

export interface StageResult {
  uses: Uses;
  status: Status;
  reused: boolean;
  dir: string | null;
  metrics: object;
  error?: string;
  notes?: string[];
}

export interface RunResult {
  name: string;
  status: Status;
  stages: Record<string, StageResult>;
}
