import { join } from 'node:path';
import { scoreOf } from '../agent/outcome.ts';
import { type ResolvedSolver, resolveSuiteSolver, type SolverSettings } from '../agent/solver.ts';
import { mapLimit } from '../async.ts';
import { mean, range, sum } from '../collections.ts';
import { Outage } from '../errors.ts';
import { writeJsonLines } from '../json-lines.ts';
import { seedOf } from '../random.ts';
import type { Scope } from '../recipe/scope.ts';
import type { StageContext } from '../stages/stage.ts';
import { readJson, writeJson } from '../store/store.ts';
import type { Playground } from './playground.ts';

export interface Validation {
  tasks: string;
  every: number;
  attempts: number;
  solver: ResolvedSolver;
}

export type ValidationSettings = Omit<Validation, 'solver'> & Partial<SolverSettings>;

/** The score of each validation episode, in the same order at every step. A lost one's is null. */
export type Scores = (number | null)[];

const SCORES = 'scores.json';

/** More than this share, lost to the engine or the model server, is an outage. */
const MAX_FAILED_SHARE = 0.1;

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
  { tasks: stage, attempts }: Validation,
  { loadTask, play, work }: Playground,
  folder: string,
  { seed, sandbox, input }: StageContext,
): Promise<void> {
  const plays = (input(stage).tasks ?? []).flatMap((task) => range(attempts).map((attempt) => ({ task, attempt })));
  const results = await mapLimit(plays, sandbox.concurrency, async ({ task, attempt }) => {
    const played = await play(await loadTask(task), seedOf(seed, task.name, attempt), work.signal);
    return 'kind' in played ? played : { task: task.name, attempt, ...played.episode, ...played.transcript };
  });
  const episodes = results.filter((result) => 'outcome' in result);
  const lost = results.filter((result) => 'kind' in result);
  const failed = lost.filter(({ cause }) => cause === 'sandbox' || cause === 'model');
  // A broken task is lost at every step, and waiting would not mend it. Any two steps must still share an episode.
  const [fault] = failed.length > MAX_FAILED_SHARE * plays.length ? failed : lost.length >= episodes.length ? lost : [];
  if (fault)
    throw new Outage(fault.cause, `${lost.length} of ${plays.length} validation episodes were lost. ${fault.detail}`);

  await writeJsonLines(join(folder, 'episodes.jsonl'), episodes);
  const scores: Scores = results.map((result) => ('outcome' in result ? scoreOf(result.outcome) : null));
  await writeJson(join(folder, SCORES), scores);
}

export const readScores = (folder: string): Promise<Scores> => readJson(join(folder, SCORES));

export function validationMetrics(scores: Scores): Record<string, number> {
  const played = scores.filter((score) => score !== null);
  return { validation_reward: mean(played), validation_lost: scores.length - played.length };
}

/** Only the episodes that both have count, so that losing hard ones wins nothing. */
export function isBetter(scores: Scores, than: Scores): boolean {
  const shared = (own: Scores, other: Scores) => sum(own.map((score, at) => (other[at] === null ? 0 : (score ?? 0))));
  return shared(scores, than) > shared(than, scores);
}
