import type { criteria } from '../../schemas/stages/filter.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import type { Scope } from '../recipe/scope.ts';
import type { StageContext } from '../stages/stage.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { Rounds } from './draws.ts';
import type { Embeddings } from './embeddings.ts';

export type CriterionName = keyof typeof criteria;
export type Given<Name extends CriterionName> = NonNullable<StageSettings<'filter'>[Name]>;

/** One reason to drop tasks. Its name is its key in the stage's settings. */
export interface Criterion<Settings, Resolved = Settings> {
  /** Left out where the settings name nothing. */
  resolve?(settings: Settings, scope: Scope): Promise<Resolved>;
  prepare(settings: Resolved, context: FilterContext): Sieve;
}

export interface FilterContext extends StageContext {
  /** Of the tasks that enter the stage. */
  rounds: Rounds;
  embeddings(): Embeddings;
}

/** Why a task goes. */
export interface Drop {
  /** The stage and the task that it matches. */
  stage?: string;
  match?: string;
  similarity?: number;
  evidence?: string;
}

export interface Sieve {
  /** All that can change what it keeps. */
  identity: object;
  losses?: string[];
  /** Other tasks whose vectors it needs. */
  embeds?: TaskRef[];
  /** `drops` has an entry for each task, which is undefined for one that stays. */
  apply(tasks: TaskRef[]): Promise<{ drops: (Drop | undefined)[]; files?: Record<string, string> }>;
}
