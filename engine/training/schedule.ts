import type { Optimizer } from '../../schemas/stages/index.ts';

/** The rate at a step, counted from 1. No step gets a rate of 0, which would waste it. */
export function learningRate(
  { learning_rate, schedule, warmup_ratio }: Optimizer,
  step: number,
  steps: number,
): number {
  const warmup = Math.floor(warmup_ratio * steps);
  if (step <= warmup) return (learning_rate * step) / (warmup + 1);
  return schedule === 'linear' ? (learning_rate * (steps - step + 1)) / (steps - warmup) : learning_rate;
}
