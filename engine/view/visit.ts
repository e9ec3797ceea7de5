import type { ComponentChildren } from 'preact';
import type { Query } from './address.ts';
import type { EpisodeSet, Run, RunEntry, Stage } from './run.ts';

/** An address names something that is not there. */
export class NotFound extends Error {
  override name = 'NotFound';
}

export interface Visit {
  query: Query;
  runs: RunEntry[];
  /** A saved page can have no form, and must wait for all that it shows. */
  is_saved: boolean;
}

export interface Place {
  run: Run;
  stage?: Stage;
  set?: EpisodeSet;
}
export type SetPlace = Required<Place>;

export interface Page {
  title: string;
  place?: Place;
  /** Whether it loads itself again every few seconds. */
  is_live?: boolean;
  body: ComponentChildren;
}

/** How long a page waits for what is being read in the background. */
export const patienceOf = ({ is_saved }: Visit): number => (is_saved ? Number.POSITIVE_INFINITY : 0.25);

export const queryOf = ({ run, stage, set }: Place): Query => ({ run: run.id, stage: stage?.name, set: set?.name });

export const isLive = ({ status }: Pick<RunEntry, 'status'>): boolean => status === 'running' || status === 'silent';

export const stageNamed = (run: Run, name: string | undefined) => run.stages.find((stage) => stage.name === name);

export function found<T>(value: T | undefined, what: string, name = ''): T {
  if (value === undefined) throw new NotFound(`There is no ${what} "${name}".`);
  return value;
}

export const openRun = async (entry: RunEntry): Promise<Run> => ({ ...entry, stages: await entry.stages() });

// A name from an address is only ever looked up among those that exist. None becomes part of a path.

export function findRun({ runs, query }: Visit): Promise<Run> {
  // A recipe's name stands for its latest run.
  const entry = runs.find(({ id, name }) => id === query.run || name === query.run);
  return openRun(found(entry, 'run', query.run));
}

export async function findStage(visit: Visit): Promise<{ run: Run; stage: Stage }> {
  const run = await findRun(visit);
  return { run, stage: found(stageNamed(run, visit.query.stage), 'stage', visit.query.stage) };
}

export async function findSet(visit: Visit): Promise<SetPlace> {
  const { run, stage } = await findStage(visit);
  const sets = await stage.sets();
  const set = sets.find(({ name }) => name === visit.query.set);
  return { run, stage, set: found(set, 'set of episodes', visit.query.set) };
}

export async function setsOf(run: Run, stages = run.stages): Promise<SetPlace[]> {
  const places = stages.map(async (stage) => (await stage.sets()).map((set) => ({ run, stage, set })));
  return (await Promise.all(places)).flat();
}

export const isComparable = ({ kind }: EpisodeSet): boolean => kind === 'scored' || kind === 'validation';

/** A mean over one seed is the same as that seed's own result. */
export const repeatsItsSeed = ({ metrics }: EpisodeSet): boolean => metrics?.seeds?.variants.length === 1;

/** The value of `against` that names a set. Only a set's own name can hold the bar. */
export const rivalName = ({ run, stage, set }: SetPlace): string => [run.id, stage.name, set.name].join('|');

export function findRival(visit: Visit): Promise<SetPlace> {
  const [run, stage, ...set] = (visit.query.against ?? '').split('|');
  return findSet({ ...visit, query: { run, stage, set: set.join('|') } });
}
