import type { TrainingSettings } from '../../schemas/stages/training.ts';

export type Schedule = Pick<TrainingSettings, 'schedule' | 'warmup_ratio' | 'warmup_steps'>;

/** The share of the peak rate at a step, counted from 1. No step gets 0, which would waste it. */
export function rateShare({ schedule, warmup_ratio, warmup_steps }: Schedule, step: number, steps: number): number {
  const warmup = warmup_steps ?? Math.floor(warmup_ratio * steps);
  if (step <= warmup) return step / (warmup + 1);
  const left = (steps - step + 1) / (steps - warmup);
  return { constant: 1, linear: left, cosine: (1 - Math.cos(Math.PI * left)) / 2 }[schedule];
}

/** Whether each step has the same rate however long the run is, so that a longer run can go on from a shorter one. */
export const isOpenEnded = ({ schedule, warmup_ratio, warmup_steps }: Schedule): boolean =>
  schedule === 'constant' && (warmup_steps !== undefined || warmup_ratio === 0);
