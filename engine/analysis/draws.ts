import { seedOf } from '../random.ts';
import type { TaskRef } from '../tasks/task.ts';

/** From 0 up to 1. It depends on the task's content, so no name, order or other task can move it. */
export const lotOf = ({ digest }: TaskRef, purpose: string, seed: number): number =>
  seedOf(purpose, seed, digest) / 2 ** 48;

/** The `count` tasks with the lowest lots, in no order that matters. */
export function drawTasks<T extends TaskRef>(tasks: T[], count: number, seed: number): T[] {
  const lots = tasks.map((task) => ({ task, lot: lotOf(task, 'sample', seed) }));
  return lots
    .sort((a, b) => a.lot - b.lot)
    .slice(0, count)
    .map(({ task }) => task);
}
