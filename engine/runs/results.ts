// Types only: these cross Temporal, so workflows use them too.
import type { Uses } from '../../schemas/stages/index.ts';
import type { Resource } from '../../temporal.config.ts';

export type Status = 'done' | 'incomplete' | 'failed' | 'cancelled';

/** One start of a recipe. Its folder holds the resolved recipe, the logs and the result. */
export interface RunRef {
  store_id: string;
  folder: string;
}

export interface RunOutline extends RunRef {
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
  count: number;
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
