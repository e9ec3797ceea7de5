import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { FatalError, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { suggest } from '../recipe/faults.ts';
import type { Experiment } from '../recipe/load.ts';
import { isSelected } from '../recipe/variant-name.ts';
import { type Ref, type Store, writeJson } from '../store/store.ts';
import type { Config, RunOutline, RunRef, RunResult, StageEnd, StageResult, Status } from './results.ts';
import { readManifest } from './stage-job.ts';

const freshMarks = (experiment: Experiment, stage: string) => `runs/${experiment.name}/fresh/${stage}`;

/** Gives each stage the generation that `--fresh` last started for it. */
export async function withGenerations(store: Store, experiment: Experiment): Promise<Experiment> {
  const stages = experiment.stages.map(async (stage) => {
    const marks = await store.list(freshMarks(experiment, stage.name));
    return { ...stage, generation: Math.max(0, ...marks.map((mark) => Number(mark) || 0)) };
  });
  return { ...experiment, stages: await Promise.all(stages) };
}

/** Starts a new generation of the named stages. One that is fresh and unfinished goes on, so the same command resumes. */
export function withFresh(experiment: Experiment, fresh: string[], isFinished: (stage: string) => boolean): Experiment {
  const names = experiment.stages.map(({ name }) => name);
  const unknown = fresh.find((selector) => !names.some((name) => isSelected(name, selector)));
  if (unknown) throw new UsageError(`--fresh ${unknown}: there is no such stage; ${suggest(unknown, names)}`);
  const stages = experiment.stages.map((stage) => {
    const isNamed = fresh.some((selector) => isSelected(stage.name, selector));
    const startsAnew = isNamed && (stage.generation === 0 || isFinished(stage.name));
    return startsAnew ? { ...stage, generation: Math.max(Date.now(), stage.generation + 1) } : stage;
  });
  return { ...experiment, stages };
}

/** Saves the resolved recipe, which is all that workers read: editing the files after this cannot change the run. */
export async function beginRun(store: Store, experiment: Experiment): Promise<RunRef> {
  const store_id = await store.open();
  const started = new Date().toISOString().replace(/[-:]/g, '');
  const folder = `runs/${experiment.name}/${started}-${randomUUID().slice(0, 8)}`;
  await store.commit(folder, (draft) => writeJson(join(draft, 'recipe.json'), experiment));
  return { store_id, folder };
}

/** Makes this run's `--fresh` choices the ones that later runs resume. */
export async function keepGenerations(store: Store, experiment: Experiment): Promise<void> {
  for (const { name, generation } of experiment.stages) {
    if (generation > 0) await store.commitJson(`${freshMarks(experiment, name)}/${generation}`, {});
  }
}

export async function readExperiment(store: Store, { store_id, folder }: RunRef): Promise<Experiment> {
  if ((await store.id()) !== store_id) {
    throw new FatalError(`This run belongs to another store than ${store.root}. Give every host the same TMAX_HOME.`);
  }
  return store.read(folder, 'recipe.json');
}

const PATIENCE_S = { on_workers: 6 * 3600, local: 600 };

export function outline(
  run: RunRef,
  { stages, sandbox, max_outage_s }: Experiment,
  { timeouts, retry, outages, fan_out }: Config,
  { is_local = false, history_limit = fan_out.history_limit },
): RunOutline {
  const outage_s = max_outage_s ?? PATIENCE_S[is_local ? 'local' : 'on_workers'];
  // Someone is watching a local run start, and a service that has never worked for it is most likely set up wrong.
  const patience = { outage_s, at_start_s: max_outage_s ?? (is_local ? 0 : outage_s) };
  return {
    run,
    tuning: { timeouts, retry, outages, fan_out: { ...fan_out, history_limit }, patience },
    concurrency: sandbox.concurrency,
    stages: stages.map(({ name, needs }) => ({ name, needs })),
  };
}

/** The folders of the runs of one name, newest first. */
export async function runsOf(store: Store, name: string): Promise<Ref[]> {
  return (await store.list('runs', name))
    .filter((entry) => /^\d{8}T/.test(entry))
    .sort()
    .reverse()
    .map((entry) => `runs/${name}/${entry}`);
}

export const runNames = (store: Store): Promise<string[]> => store.list('runs');

const WORST_FIRST: Status[] = ['failed', 'cancelled', 'incomplete', 'done'];

async function runResult(store: Store, experiment: Experiment, ends: Record<string, StageEnd>): Promise<RunResult> {
  const stages: Record<string, StageResult> = {};
  for (const { name, uses } of experiment.stages) {
    const end = ends[name] as StageEnd;
    if ('error' in end) {
      stages[name] = { uses, status: end.status, reused: false, dir: null, metrics: {}, error: end.error };
    } else {
      const { metrics } = await readManifest(store, end.ref);
      stages[name] = {
        uses,
        status: end.status,
        reused: end.reused,
        dir: store.path(end.ref),
        metrics,
        notes: end.notes,
      };
    }
  }
  const status = WORST_FIRST.find((worst) => Object.values(stages).some((stage) => stage.status === worst)) ?? 'done';
  return { name: experiment.name, status, stages };
}

export async function closeRun(store: Store, run: RunRef, ends: Record<string, StageEnd>): Promise<RunResult> {
  const result = await runResult(store, await readExperiment(store, run), ends);
  await store.commitJson(`${run.folder}/result.json`, result);
  return result;
}

/** A run that only reuses is saved like any other, so that `tmax gc` keeps what it refers to. */
export async function recordReuse(
  store: Store,
  experiment: Experiment,
  ends: Record<string, StageEnd>,
): Promise<RunResult> {
  const result = await runResult(store, experiment, ends);
  const [latest] = await runsOf(store, experiment.name);
  const last = latest && (await store.find<RunResult>(latest, 'result.json'));
  const folders = ({ stages }: RunResult) => keyOf(Object.entries(stages).map(([name, { dir }]) => [name, dir]));
  if (last && folders(last) === folders(result)) return result;
  await store.commitJson(`${(await beginRun(store, experiment)).folder}/result.json`, result);
  return result;
}
