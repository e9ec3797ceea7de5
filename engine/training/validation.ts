import { join } from 'node:path';
import { runEpisode } from '../agent/episode.ts';
import { scoreOf } from '../agent/outcome.ts';
import { loadSolver, type ResolvedSolver, resolveSuiteSolver, type SolverSettings } from '../agent/solver.ts';
import { mapLimit } from '../async.ts';
import { mean, range } from '../collections.ts';
import { Outage } from '../errors.ts';
import { writeJsonLines } from '../json-lines.ts';
import type { Model } from '../models/model.ts';
import { seedOf } from '../random.ts';
import type { Scope } from '../recipe/scope.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { writeJson } from '../store/store.ts';
import { loadTask } from '../tasks/library.ts';

export interface Validation {
  tasks: string;
  every: number;
  attempts: number;
  solver: ResolvedSolver;
}

export type ValidationSettings = Omit<Validation, 'solver'> & Partial<SolverSettings>;

export type ValidationScores = Record<'validation_reward' | 'validation_lost', number>;

export async function resolveValidation(
  settings: ValidationSettings,
  scope: Scope,
  inherited: Partial<SolverSettings> = {},
): Promise<Validation> {
  return {
    tasks: await scope.stage(['validation', 'tasks'], settings.tasks, 'tasks'),
    every: settings.every,
    attempts: settings.attempts,
    solver: await resolveSuiteSolver(inherited, settings, ['validation'], scope),
  };
}

/** Plays the tasks, and writes scores.json and episodes.jsonl into `folder`. Every checkpoint gets the same seeds. */
export async function validate(
  { tasks: stage, attempts, solver }: Validation,
  model: Model,
  folder: string,
  { store, seed, generation, sandbox, input }: StageContext,
  work: WorkContext,
): Promise<void> {
  const setUp = await loadSolver(solver, model);
  const plays = (input(stage).tasks ?? []).flatMap((task) => range(attempts).map((attempt) => ({ task, attempt })));
  const results = await mapLimit(plays, sandbox.concurrency, async ({ task, attempt }) => {
    const spec = setUp({ ...(await loadTask(store, task)), generation }, seedOf(seed, task.name, attempt));
    const played = await runEpisode(spec, work.openSandbox, work.signal);
    return 'kind' in played ? played : { task: task.name, attempt, ...played.episode, ...played.transcript };
  });
  const episodes = results.filter((result) => 'outcome' in result);
  const lost = results.filter((result) => 'kind' in result);
  // Scores on what an outage left over could not be compared with the others.
  if (lost[0] && lost.length >= episodes.length)
    throw new Outage(lost[0].cause, `Most validation episodes were lost. ${lost[0].detail}`);

  await writeJsonLines(join(folder, 'episodes.jsonl'), episodes);
  await writeJson(join(folder, 'scores.json'), {
    validation_reward: mean(episodes.map(({ outcome }) => scoreOf(outcome))),
    validation_lost: lost.length,
  } satisfies ValidationScores);
}
