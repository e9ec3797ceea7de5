import { isPass } from '../agent/outcome.ts';
import { valuesOn } from '../analysis/axes.ts';
import { TIMED_OUT, within } from '../async.ts';
import { causeOf, type ScoredEpisode } from '../report/metrics.ts';
import type { Query } from './address.ts';
import type { ListedEpisode } from './episodes.ts';
import { type SetPlace, stageNamed } from './visit.ts';

export const OUTCOMES = ['passed', 'failed', 'ungraded', 'lost'] as const;

export const outcomeName = ({ outcome }: ScoredEpisode): (typeof OUTCOMES)[number] =>
  outcome.kind !== 'graded' ? outcome.kind : isPass(outcome) ? 'passed' : 'failed';

/** Why it has no verdict, or else why the agent stopped. */
export const endingOf = ({ outcome, stop }: ScoredEpisode): string | undefined => causeOf(outcome) ?? stop;

export const isFlagged = ({ glance }: ListedEpisode): boolean => Boolean(glance?.flags.length);

export const corpusOf = ({ run, set }: SetPlace) => stageNamed(run, set.tasks)?.corpus;

/** The axes of a set's tasks, or undefined while they are still being read. */
export async function axesOf(place: SetPlace, patience_s: number) {
  const axes = await within(patience_s, corpusOf(place)?.axes() ?? Promise.resolve(new Map<string, never>()));
  return axes === TIMED_OUT ? undefined : axes;
}

/** The episodes that a query's task, step and axis leave. Their outcomes are counted before `byOutcome` chooses. */
export async function byTask(place: SetPlace, { task, search, step, axis, value = '' }: Query) {
  const episodes = await place.set.episodes.list(step ? Number(step) : undefined);
  const axes = axis ? await corpusOf(place)?.axes() : undefined;
  const wanted = search?.toLowerCase();
  return episodes.filter(
    (episode) =>
      (!task || episode.task === task) &&
      (!wanted || episode.task.toLowerCase().includes(wanted)) &&
      (!axis || valuesOn(axes?.get(episode.task) ?? {}, axis).includes(value)),
  );
}

export const byOutcome = (episodes: ListedEpisode[], { outcome, flagged, ending }: Query) =>
  episodes.filter(
    (episode) =>
      (!outcome || outcomeName(episode) === outcome) &&
      (!flagged || isFlagged(episode)) &&
      (!ending || endingOf(episode) === ending),
  );
