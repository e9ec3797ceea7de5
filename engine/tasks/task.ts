import type { Artifact, CollectHook, Healthcheck } from '../../schemas/task-toml.ts';
import type { Compose } from './compose.ts';

/** How a stage's result names a task. */
export interface TaskRef {
  name: string;
  digest: string;
}

/** What is read of every task in a corpus. */
export interface TaskSummary {
  /** Of all its steps. */
  instruction: string;
  /** The table of that name in task.toml, which holds the axes. */
  metadata: Record<string, unknown>;
}

/** In a solve.sh, this line starts a command that `oracle` plays as a turn of its own. */
export const TURN_MARK = '\n# tmax:turn\n';

/** A value may be `${NAME}` or `${NAME:-default}`, which the worker fills in. */
export type Env = Record<string, string>;

// Folders are relative to the task's own.

export interface Environment {
  /** Where it is defined: `environment`, or a `tests` folder for a separate verifier. */
  folder: string;
  compose?: Compose;
  /** A prebuilt image, or the digest of the folder that builds one. */
  image: { name: string } | { context: string };
  /** Whether the folder is copied into the working directory, as it is for a task with only an image. */
  seeded: boolean;
  build_timeout_s: number;
  network: boolean;
  cpus?: number;
  memory_mb?: number;
  storage_mb?: number;
  workdir?: string;
  env: Env;
  healthcheck?: Healthcheck;
}

export interface Verifier {
  user?: string;
  timeout_s: number;
  env: Env;
  /** Its files are readable by its user alone. */
  sealed: boolean;
  /** Copied to /tests, each over the last. None if its image holds the tests. */
  tests: string[];
  /** Its Dockerfile names /tests. Harbor uploads over what the image has there, so that is put back first. */
  keeps_image_tests: boolean;
  /** A sandbox of its own, which gets only the artifacts. */
  environment?: Environment;
  collect: CollectHook[];
  artifacts: Artifact[];
}

export interface Solution {
  folder: string;
  script: string;
  commands?: string[];
  has_other_files: boolean;
  env: Env;
}

/** One instruction and its grading. Most tasks have just one. */
export interface Step {
  /** Only in a task with several. */
  name?: string;
  instruction: string;
  /** Copied into the working directory first; then its setup.sh runs, if it has one. */
  workdir?: { folder: string; has_setup: boolean };
  healthcheck?: Healthcheck;
  agent: { user?: string; timeout_s?: number };
  verifier: Verifier;
  solution?: Solution;
  /** Below any of these, the later steps are not played. */
  min_rewards: Record<string, number>;
}

/** What a Harbor task folder means. */
export interface TaskDefinition {
  /** The name that task.toml gives, if any. */
  name?: string;
  environment: Environment;
  steps: [Step, ...Step[]];
  reward_strategy: 'mean' | 'final';
}

export interface Task extends TaskDefinition {
  name: string;
  digest: string;
  folder: string;
  /** That of the stage that runs it, so that `--fresh` also looks up anew what an image's tag stands for. */
  generation?: number;
}

/** The agent's, and those of verifiers that have their own. */
export const environmentsOf = ({ environment, steps }: TaskDefinition): Environment[] => [
  environment,
  ...steps.flatMap(({ verifier }) => verifier.environment ?? []),
];
