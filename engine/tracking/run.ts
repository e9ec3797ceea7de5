type Metrics = Record<string, number>;

export interface TrackedRun {
  /** The same for every resume of one training, and for no other training in any store. */
  id: string;
  name: string;
  /** The settings, as plain data. */
  config: object;
  /** Holds a folder of event files for each run. */
  folder: string;
  /** The steps so far, each with its `step`. A tracker that has missed some catches up. */
  history: Metrics[];
  warn(detail: string): void;
}

/** Works in the background: a failure is a warning, and only disposal waits, for a bounded time. */
export interface Tracker extends AsyncDisposable {
  /** Once for each step. A step that is not past the one before means that training has rolled back. */
  log(step: number, metrics: Metrics): void;
  /** Without this, the run is shown as having failed. */
  succeeded(): void;
}

export const FLUSH_SECONDS = 10;

/** What can be plotted. The step is the axis, not a curve. */
export const curves = (metrics: Metrics): [string, number][] =>
  Object.entries(metrics).filter(([name, value]) => name !== 'step' && Number.isFinite(value));
