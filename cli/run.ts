import { pythonFor } from '../engine/hosts/python.ts';
import { apiKey } from '../engine/models/api-key.ts';
import type { ResolvedStage } from '../engine/recipe/load.ts';
import { displayPath } from '../engine/recipe/yaml-file.ts';
import type { RunResult } from '../engine/runs/results.ts';
import { recordReuse } from '../engine/runs/run.ts';
import { type ExecuteOptions, execute } from './execute.ts';
import { commandLine, plain, print, printJson } from './output.ts';
import { loadAndPlan, type RecipeOptions } from './plan.ts';
import { requeueOnWarning } from './requeue.ts';
import { formatMetrics, formatSweeps } from './scores.ts';
import { serverOf } from './temporal-server.ts';

export type RunOptions = RecipeOptions & ExecuteOptions;

export async function runCommand(recipe: string, options: RunOptions): Promise<void> {
  requeueOnWarning();
  const result = await runOrReuse(await loadAndPlan(recipe, options), recipe, options);
  if (options.json) printJson(result);
  else print(plain(summary(result)));
  if (result.status === 'done') return;
  const how = result.status === 'failed' ? 'failed' : `is ${result.status}`;
  console.log(
    `The run ${how}. Finished work is kept, and this goes on from here:\n  ${resumeCommand(recipe, options)}`,
  );
  process.exitCode = 1;
}

/** Without `--fresh`, which would start its stage over if that has finished. The store remembers it. */
const resumeCommand = (recipe: string, { set = [], config }: RunOptions) =>
  commandLine(['run', recipe, ...set.flatMap((value) => ['--set', value]), ...(config ? ['--config', config] : [])]);

/** A run that has no item to make needs no server. */
export async function runOrReuse(
  { store, experiment, stages }: Awaited<ReturnType<typeof loadAndPlan>>,
  recipe: string,
  options: RunOptions,
): Promise<RunResult> {
  const reused = Object.fromEntries(
    stages.flatMap((stage) => (stage.action === 'reuse' ? [[stage.name, stage.end]] : [])),
  );
  const toRun = experiment.stages.filter(({ name }) => !Object.hasOwn(reused, name));
  if (toRun.length === 0 && !options.replace) return recordReuse(store, experiment, reused);
  if (process.env.TEMPORAL_ADDRESS) return execute(store, experiment, recipe, options);
  await checkHost(toRun);
  const hasAllItems = stages.every((stage) => stage.action === 'reuse' || (stage.action === 'run' && !stage.pending));
  if (hasAllItems && !options.replace && !(await serverOf(store, experiment.name))) {
    console.log(`Gathering ${toRun.map(({ name }) => name).join(', ')} from what is in the store.`);
    return (await import('../engine/runs/gather.ts')).gatherRun(store, experiment, reused);
  }
  return execute(store, experiment, recipe, options);
}

/** A missing key or tool stops a local run now, and not when the stage that needs it comes up. */
async function checkHost(stages: ResolvedStage[]): Promise<void> {
  for (const { models, gpus } of stages) {
    for (const model of models) {
      if (model.provider === 'openai') apiKey(model);
      else await pythonFor(gpus);
    }
  }
}

function summary({ stages }: RunResult): string {
  const sections = Object.entries(stages).map(([name, stage]) => {
    const { uses, status, reused, dir, error, notes = [] } = stage;
    const heading = `${name} (${uses}): ${reused ? 'reused' : status}${dir ? `, in ${displayPath(dir)}` : ''}`;
    return [heading, error ?? formatMetrics(stage), ...notes].join('\n').replaceAll('\n', '\n  ');
  });
  return `\n${[...sections, ...formatSweeps(stages)].join('\n')}`;
}
