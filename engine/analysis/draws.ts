import { seedOf } from '../random.ts';
import type { Manifest } from '../stages/stage.ts';
import type { TaskRef } from '../tasks/task.ts';

/**
 * How many splits and samples a stage's tasks have been through. Each round has lots of its own: the lots that let a
 * task through one round are not spread evenly, so they would skew the next.
 */
export interface Rounds {
  split: number;
  sample: number;
}

/** Only `filter` and `combine` stages record theirs. */
export type DrawnManifest = Manifest & { rounds?: Rounds };

export function roundsOf(inputs: DrawnManifest[]): Rounds {
  const most = (kind: keyof Rounds) => Math.max(0, ...inputs.map(({ rounds }) => rounds?.[kind] ?? 0));
  return { split: most('split'), sample: most('sample') };
}

export interface Lottery {
  seed: number;
  rounds: Rounds;
}

/** From 0 up to 1. It depends on the task's content, so no name, order or other task can move it. */
export const lotOf = ({ digest }: TaskRef, kind: keyof Rounds, { seed, rounds }: Lottery): number =>
  seedOf(kind, rounds[kind], seed, digest) / 2 ** 48;

/** The `count` tasks with the lowest lots, in no order that matters. */
export function drawTasks<T extends TaskRef>(tasks: T[], count: number, lottery: Lottery): T[] {
  const lots = tasks.map((task) => ({ task, lot: lotOf(task, 'sample', lottery) }));
  return lots
    .sort((a, b) => a.lot - b.lot)
    .slice(0, count)
    .map(({ task }) => task);
}
