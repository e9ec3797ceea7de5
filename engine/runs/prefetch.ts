import { mapLimit } from '../async.ts';
import { distinctBy, once } from '../collections.ts';
import { Outage } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { localFolder } from '../models/weights.ts';
import type { Experiment } from '../recipe/load.ts';
import { backends } from '../sandbox/backends.ts';
import type { Ref, Store } from '../store/store.ts';
import { loadTask } from '../tasks/library.ts';
import { environmentsOf } from '../tasks/task.ts';
import { sandboxOpener } from './sandbox-opener.ts';
import { readManifest } from './stage-job.ts';

const SELECTING = ['import', 'filter', 'combine'];

/** The stages that give tasks with no model and no episode, as a run of their own. */
export function taskStages(experiment: Experiment): Experiment {
  const names = new Set<string>();
  for (const { name, uses, needs, models } of experiment.stages) {
    if (SELECTING.includes(uses) && models.length === 0 && needs.every((need) => names.has(need))) names.add(name);
  }
  const stages = experiment.stages.filter(({ name }) => names.has(name));
  return { ...experiment, name: `${experiment.name}.fetch`, stages };
}

/** Returns the folders. */
export function fetchWeights({ stages }: Experiment, signal: AbortSignal): Promise<string[]> {
  const weights = stages.flatMap(({ models }) => models).filter((model) => model.provider === 'huggingface');
  const distinct = distinctBy(weights, ({ id }) => id);
  return mapLimit(distinct, 1, (each) => localFolder(each, signal));
}

/**
 * Opens one sandbox on each image that the recipe's episodes will start from, which builds or pulls it on any backend.
 * `results` has the folders of the stages that have ended.
 */
export async function fetchImages(
  store: Store,
  experiment: Experiment,
  results: Map<string, Ref>,
  signal: AbortSignal,
) {
  const { sandbox, stages } = experiment;
  const backend = once(() => backends[sandbox.backend](store));
  const open = sandboxOpener(sandbox, backend);
  const seen = new Set<string>();
  const failures: string[] = [];
  // A filter whose criteria need episodes has no result yet, so the stage before it stands in.
  for (const { needs, generation } of stages.filter(({ name, uses }) => isPlayed(name, uses, results))) {
    for (const ref of needs.flatMap((need) => results.get(need) ?? [])) {
      await mapLimit((await readManifest(store, ref)).tasks ?? [], sandbox.concurrency, async (entry) => {
        const task = { ...(await loadTask(store, entry)), generation };
        for (const environment of environmentsOf(task)) {
          const key = keyOf([environment.image, environment.compose && task.digest, generation]);
          if (seen.has(key)) continue;
          seen.add(key);
          try {
            await (await open({ ...task, environment }, signal)).close();
          } catch (error) {
            if (!(error instanceof Outage)) throw error;
            failures.push(`${task.name}: ${error.message}`);
          }
        }
      });
    }
  }
  return { images: seen.size - failures.length, failures };
}

const isPlayed = (name: string, uses: string, results: Map<string, Ref>) =>
  SELECTING.includes(uses) ? !results.has(name) : !['analyze', 'publish'].includes(uses);
