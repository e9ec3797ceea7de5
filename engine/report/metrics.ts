import { isPass, type Lost, type Outcome, scoreOf } from '../agent/outcome.ts';
import { groupBy, mean, range, sum, tally } from '../collections.ts';
import type { Usage } from '../models/model.ts';
import { clusteredStandardError } from './statistics.ts';

/** What scores need of an episode, or of a Harbor trial. */
export interface ScoredEpisode {
  task: string;
  outcome: Outcome | Lost;
  stop?: string;
  usage?: Usage;
  cost_usd?: number;
}

export interface Metrics {
  tasks: number;
  /** Graded and ungraded ones. Lost ones are in no rate. */
  episodes: number;
  passes: number;
  /** Null when every episode was lost. */
  mean_reward: number | null;
  /** Of `mean_reward`, with each task's attempts as one cluster. Null below two tasks. */
  standard_error: number | null;
  /** For each k, the mean over the tasks that have at least k episodes. */
  pass_at_k: Record<string, number>;
  ungraded: number;
  lost: number;
  /** Ungraded and lost episodes, by cause. */
  causes: Record<string, number>;
  /** Episodes, by why the agent stopped. */
  stops: Record<string, number>;
  usage: Usage;
  /** Only for a model with a price. */
  cost_usd?: number;
}

/** The unbiased estimate 1 − C(n − c, k) / C(n, k) for each k from 1 to n, as a running product that cannot overflow. */
export function passAtEachK(attempts: number, passes: number): number[] {
  let allFail = 1;
  return range(attempts).map((drawn) => {
    allFail *= Math.max(0, attempts - passes - drawn) / (attempts - drawn);
    return drawn === 0 ? passes / attempts : 1 - allFail;
  });
}

export const causeOf = (outcome: Outcome | Lost): string | undefined =>
  outcome.kind === 'graded' ? undefined : outcome.kind === 'lost' ? `lost_${outcome.cause}` : outcome.cause;

export const outcomesOf = (episodes: readonly ScoredEpisode[]): Outcome[] =>
  episodes.flatMap(({ outcome }) => (outcome.kind === 'lost' ? [] : [outcome]));

export function summarize(episodes: readonly ScoredEpisode[]): Metrics {
  const byTask = [...groupBy(episodes, ({ task }) => task).values()].map(outcomesOf);
  const scored = byTask.flat();
  const curves = byTask.map((outcomes) => passAtEachK(outcomes.length, outcomes.filter(isPass).length));
  const mostAttempts = curves.reduce((most, curve) => Math.max(most, curve.length), 0);
  const tokens = (kind: keyof Usage) => sum(episodes.map(({ usage }) => usage?.[kind] ?? 0));
  const costs = episodes.flatMap(({ cost_usd }) => cost_usd ?? []);
  return {
    tasks: byTask.length,
    episodes: scored.length,
    passes: scored.filter(isPass).length,
    mean_reward: scored.length > 0 ? mean(scored.map(scoreOf)) : null,
    standard_error: clusteredStandardError(byTask.map((outcomes) => outcomes.map(scoreOf))),
    pass_at_k: Object.fromEntries(
      range(mostAttempts).map((k) => [k + 1, mean(curves.flatMap((curve) => curve[k] ?? []))]),
    ),
    ungraded: scored.filter(({ kind }) => kind === 'ungraded').length,
    lost: episodes.length - scored.length,
    causes: tally(episodes.flatMap(({ outcome }) => causeOf(outcome) ?? [])),
    stops: tally(episodes.flatMap(({ stop }) => stop ?? [])),
    usage: { prompt_tokens: tokens('prompt_tokens'), completion_tokens: tokens('completion_tokens') },
    ...(costs.length > 0 && { cost_usd: sum(costs) }),
  };
}
