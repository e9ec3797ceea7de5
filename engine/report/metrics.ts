import { isPass, type Lost, type Outcome, scoreOf } from '../agent/outcome.ts';
import { mean, range } from '../collections.ts';

export interface Metrics {
  tasks: number;
  /** Graded and ungraded ones. Lost ones are in no rate. */
  episodes: number;
  /** Null when every episode was lost. */
  mean_reward: number | null;
  /** For each k, the mean over the tasks that have at least k episodes. */
  pass_at_k: Record<string, number>;
  ungraded: number;
  lost: number;
  /** Ungraded and lost episodes, by cause. */
  causes: Record<string, number>;
}

/** The unbiased estimate 1 − C(n − c, k) / C(n, k) for each k from 1 to n, as a running product that cannot overflow. */
export function passAtEachK(attempts: number, passes: number): number[] {
  let allFail = 1;
  return range(attempts).map((drawn) => {
    allFail *= Math.max(0, attempts - passes - drawn) / (attempts - drawn);
    return drawn === 0 ? passes / attempts : 1 - allFail;
  });
}

export function summarize(episodes: readonly { task: string; outcome: Outcome | Lost }[]): Metrics {
  const byTask = new Map<string, Outcome[]>();
  const causes: Metrics['causes'] = {};
  for (const { task, outcome } of episodes) {
    const outcomes = byTask.get(task) ?? [];
    byTask.set(task, outcomes);
    if (outcome.kind !== 'lost') outcomes.push(outcome);
    if (outcome.kind === 'graded') continue;
    const cause = outcome.kind === 'lost' ? `lost_${outcome.cause}` : outcome.cause;
    causes[cause] = (causes[cause] ?? 0) + 1;
  }
  const scored = [...byTask.values()].flat();
  const curves = [...byTask.values()].map((outcomes) => passAtEachK(outcomes.length, outcomes.filter(isPass).length));
  const mostAttempts = curves.reduce((most, curve) => Math.max(most, curve.length), 0);
  return {
    tasks: byTask.size,
    episodes: scored.length,
    mean_reward: scored.length > 0 ? mean(scored.map(scoreOf)) : null,
    pass_at_k: Object.fromEntries(
      range(mostAttempts).map((k) => [k + 1, mean(curves.flatMap((curve) => curve[k] ?? []))]),
    ),
    ungraded: scored.filter(({ kind }) => kind === 'ungraded').length,
    lost: episodes.length - scored.length,
    causes,
  };
}
