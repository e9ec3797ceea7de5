import { relative } from 'node:path';
import { FatalError } from '../engine/errors.ts';
import { plan } from '../engine/runs/plan.ts';
import { fetchImages, fetchWeights, taskStages } from '../engine/runs/prefetch.ts';
import { plain, print, printJson } from './output.ts';
import { loadAndPlan } from './plan.ts';
import { type RunOptions, runOrReuse } from './run.ts';

/** Gets a recipe's tasks, weights and images onto this host, so that it then runs with no network. */
export async function fetchCommand(recipe: string, options: RunOptions): Promise<void> {
  const { store, experiment } = await loadAndPlan(recipe, options);
  await store.open();
  const selection = taskStages(experiment);
  const ran = await runOrReuse({ store, experiment: selection, stages: await plan(store, selection) }, recipe, options);
  const failed = Object.entries(ran.stages).find(([, { error }]) => error);
  if (failed) throw new FatalError(plain(`${failed[0]}: ${failed[1].error}`));

  const results = new Map(Object.entries(ran.stages).map(([name, { dir }]) => [name, relative(store.root, dir ?? '')]));
  for (const stage of await plan(store, experiment))
    if (stage.action === 'reuse' && 'ref' in stage.end) results.set(stage.name, stage.end.ref);
  const { signal } = new AbortController();
  console.log('Fetching weights and images.');
  const weights = await fetchWeights(experiment, signal);
  const { images, failures } = await fetchImages(store, experiment, results, signal);

  if (options.json) printJson({ stages: Object.keys(ran.stages), weights, images, failures });
  else print(plain([`Ready: ${images} images, and the weights of ${weights.length} models.`, ...failures].join('\n')));
  if (failures.length > 0) process.exitCode = 1;
}
