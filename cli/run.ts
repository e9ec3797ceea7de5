import { pythonFor } from '../engine/hosts/python.ts';
import { apiKey } from '../engine/models/api-key.ts';
import type { Experiment, RecipeRequest, ResolvedStage } from '../engine/recipe/load.ts';
import { displayPath } from '../engine/recipe/yaml-file.ts';
import type { RunResult } from '../engine/runs/results.ts';
import { beginRun, runResult } from '../engine/runs/run.ts';
import type { Store } from '../engine/store/store.ts';
import { plain, print, printJson } from './output.ts';
import { loadAndPlan, type RecipeOptions } from './plan.ts';
import { requeueOnWarning } from './requeue.ts';
import { formatMetrics, formatSweeps } from './scores.ts';
import { startLocalServer } from './temporal-server.ts';

export async function runCommand(recipe: string, options: RecipeOptions): Promise<void> {
  requeueOnWarning();
  const { store, experiment, stages } = await loadAndPlan(recipe, options);
  const reused = Object.fromEntries(
    stages.flatMap((stage) => (stage.action === 'reuse' ? [[stage.name, stage.end]] : [])),
  );
  const toRun = experiment.stages.filter(({ name }) => !Object.hasOwn(reused, name));
  const address = process.env.TEMPORAL_ADDRESS;
  if (!address) await checkHost(toRun);

  const result =
    toRun.length > 0
      ? await execute(store, experiment, { recipe }, address)
      : await runResult(store, experiment, reused);
  if (options.json) printJson(result);
  else print(plain(summary(result)));
  if (result.status === 'done') return;
  console.log(`The run is ${result.status}. The same command goes on from here.`);
  process.exitCode = 1;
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

/** With no address, on a server and workers that live as long as the command. */
async function execute(
  store: Store,
  experiment: Experiment,
  request: RecipeRequest,
  address?: string,
): Promise<RunResult> {
  const [started, temporal, { follow, startOrAttach }] = await Promise.all([
    address ? undefined : startLocalServer(),
    import('./temporal.ts'),
    import('./follow.ts'),
  ]);
  await using server = started;
  await using workers = server && (await temporal.startWorkers(server.address, store, temporal.RESOURCES));
  const client = await temporal.connectClient(server?.address ?? address ?? '');
  const workflow = await startOrAttach(client, store, experiment, {
    ...request,
    run: await beginRun(store, experiment),
  });
  return await follow(workflow, store, experiment, server && workers ? [server.failure, workers.running] : []);
}

function summary({ stages }: RunResult): string {
  const sections = Object.entries(stages).map(([name, stage]) => {
    const { uses, status, reused, dir, error, notes = [] } = stage;
    const heading = `${name} (${uses}): ${reused ? 'reused' : status}${dir ? `, in ${displayPath(dir)}` : ''}`;
    return [heading, error ?? formatMetrics(stage), ...notes].join('\n').replaceAll('\n', '\n  ');
  });
  return `\n${[...sections, ...formatSweeps(stages)].join('\n')}`;
}
