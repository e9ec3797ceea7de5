import { mean, sum } from '../collections.ts';

/** One line of metrics.jsonl. A step that made no update has none of the learner's metrics. */
export type StepMetrics = { step: number } & Record<string, number>;

export const column = (rows: Partial<Record<string, number>>[], name: string): number[] =>
  rows.flatMap((row) => row[name] ?? []);

export const total = (history: StepMetrics[], name: string): number => sum(column(history, name));

export const average = (history: StepMetrics[], name: string): number => mean(column(history, name));
