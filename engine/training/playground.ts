import { type EpisodeSpec, type Played, runEpisode } from '../agent/episode.ts';
import type { Lost } from '../agent/outcome.ts';
import { loadSolver, type ResolvedSolver } from '../agent/solver.ts';
import type { Model } from '../models/model.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { loadTask } from '../tasks/library.ts';
import type { Task, TaskRef } from '../tasks/task.ts';

/** Where the weights in training play their episodes, for rollouts and for validation. */
export interface Playground {
  work: Pick<WorkContext, 'signal' | 'emit'>;
  loadTask(task: TaskRef): Promise<Task>;
  /** Calls `started` when the episode has its sandbox, and begins to sample. */
  play(task: Task, seed: number, signal: AbortSignal, started?: () => void): Promise<Played | Lost>;
}

export async function openPlayground(
  solver: ResolvedSolver,
  model: Model,
  { store, generation }: StageContext,
  work: WorkContext,
): Promise<Playground> {
  const setUp = await loadSolver(solver, model);
  return {
    work,
    loadTask: async (task) => ({ ...(await loadTask(store, task)), generation }),
    play(task, seed, signal, started) {
      const spec = setUp(task, seed);
      const createAgent: EpisodeSpec['createAgent'] = (step) => {
        started?.();
        return spec.createAgent(step);
      };
      return runEpisode({ ...spec, createAgent }, work.openSandbox, signal);
    },
  };
}
