import { mean } from '../collections.ts';
import type { Step, Task } from '../tasks/task.ts';
import type { Outcome } from './outcome.ts';

const rewardsOf = (outcome: Outcome & { kind: 'graded' }) => outcome.rewards ?? { reward: outcome.reward };

/** Whether the next step is played. */
export const clears = (outcome: Outcome, { min_rewards }: Step): boolean =>
  outcome.kind === 'graded' &&
  Object.entries(min_rewards).every(([key, least]) => (rewardsOf(outcome)[key] ?? Number.NEGATIVE_INFINITY) >= least);

/**
 * The outcome of the steps that were played. Harbor leaves a step with no verdict out of the mean;
 * here it makes the episode ungraded, or breaking a hard step's verifier would pay.
 */
export function overall(outcomes: Outcome[], strategy: Task['reward_strategy']): Outcome {
  const last = outcomes.at(-1) as Outcome;
  if (outcomes.length === 1 || strategy === 'final' || last.kind === 'ungraded') return last;
  const steps = outcomes.flatMap((outcome) => (outcome.kind === 'graded' ? [rewardsOf(outcome)] : []));
  const keys = new Set(steps.flatMap(Object.keys));
  const rewards = Object.fromEntries([...keys].map((key) => [key, mean(steps.map((step) => step[key] ?? 0))]));
  return { kind: 'graded', reward: rewards.reward ?? mean(Object.values(rewards)), rewards };
}
