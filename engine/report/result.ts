import { groupBy } from '../collections.ts';
import type { Metrics, ScoredEpisode } from './metrics.ts';
import type { Comparison } from './pairing.ts';
import type { SeedSpread } from './seeds.ts';

export interface SuiteMetrics extends Metrics {
  /** How many of the suite's tasks the model was trained on in this store. */
  trained_on?: number;
  /** Only for the mean over a swept stage's seeds. */
  seeds?: SeedSpread;
  /** The paired difference from a baseline. */
  against?: Comparison & { baseline: string };
}

/** By model, then by suite. */
export type Scores = Record<string, Record<string, SuiteMetrics>>;

export interface ReportedEpisode extends ScoredEpisode {
  /** The folder that holds it. */
  dir: string;
  digest?: string;
  /** The folders of a Harbor trial's steps. With just one step, that is its own. */
  step_dirs?: string[];
}

/** One model's episodes on one suite. A `solve` stage has one, with no names. */
export interface Cell {
  model?: string;
  suite?: string;
  harness: string;
  episodes: ReportedEpisode[];
  metrics: SuiteMetrics;
}

/** What `tmax report` reads from a stage's folder or a Harbor job's. */
export interface Result {
  origin: 'solve' | 'evaluate' | 'harbor';
  cells: Cell[];
  /** Why it is incomplete, if it is. */
  gaps: string[];
}

export function byModelAndSuite<T>(cells: { model?: string; suite?: string; metrics: T }[]) {
  const models = [...groupBy(cells, ({ model = '' }) => model)];
  return Object.fromEntries(
    models.map(([model, suites]) => [
      model,
      Object.fromEntries(suites.map(({ suite = '', metrics }) => [suite, metrics])),
    ]),
  );
}

export const flatScores = (scores: Scores) =>
  Object.entries(scores).flatMap(([model, suites]) =>
    Object.entries(suites).map(([suite, metrics]) => ({ model, suite, metrics })),
  );
