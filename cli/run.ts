import { UsageError } from '../engine/errors.ts';
import { pythonFor } from '../engine/hosts/python.ts';
import { apiKey } from '../engine/models/api-key.ts';
import type { Experiment, ResolvedStage } from '../engine/recipe/load.ts';
import { displayPath } from '../engine/recipe/yaml-file.ts';
import type { RunResult } from '../engine/runs/results.ts';
import { recordReuse } from '../engine/runs/run.ts';
import type { Store } from '../engine/store/store.ts';
import { commandLine, plain, print, printJson } from './output.ts';
import { loadAndPlan, type RecipeOptions } from './plan.ts';
import { requeueOnWarning } from './requeue.ts';
import { formatMetrics, formatSweeps } from './scores.ts';
import { announceServer, serverOf, startLocalServer } from './temporal-server.ts';

export interface RunOptions extends RecipeOptions {
  replace?: boolean;
  ui?: boolean;
  config?: string;
}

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

/** With no address, on a server and workers that live as long as the command. */
async function execute(store: Store, experiment: Experiment, recipe: string, options: RunOptions) {
  if (options.config && process.env.TEMPORAL_ADDRESS)
    throw new UsageError('--config is for a local run. With TEMPORAL_ADDRESS, give it to tmax worker.');
  const address = process.env.TEMPORAL_ADDRESS || (await localRunToJoin(store, experiment.name, options));
  const [started, { connectClient }, { startOrAttach }, { follow }, startWorkers] = await Promise.all([
    address ? undefined : startLocalServer({ ui: options.ui }),
    import('./connection.ts'),
    import('./open-run.ts'),
    import('./follow.ts'),
    address ? undefined : localWorkers(store, options),
  ]);
  await using server = started;
  if (server?.ui) console.log(`Temporal is at ${server.address}, and its UI at ${server.ui}`);
  await using workers = server && (await startWorkers?.(server.address));
  const client = await connectClient(server?.address ?? address ?? '');
  const input = { recipe, is_local: !process.env.TEMPORAL_ADDRESS, replace: options.replace };
  const workflow = await startOrAttach(client, store, experiment, input);
  await using _ = server && (await announceServer(store, experiment.name, server));
  return await follow(workflow, store, server && workers ? [server.failure, workers.running] : []);
}

/** Loads what the workers need, while the server starts. */
async function localWorkers(store: Store, options: RunOptions) {
  const [config, { installRuntime, RESOURCES, startWorkers }, { keepHouse }] = await Promise.all([
    import('../engine/runs/config.ts').then(({ loadConfig }) => loadConfig(options.config)),
    import('./workers.ts'),
    import('./chores.ts'),
  ]);
  return (address: string) => {
    installRuntime();
    // It ends with the process. Orphans are reaped anyway when the backend connects.
    if (Number.isFinite(config.host.image_budget_gb)) keepHouse(config, store, console.log);
    return startWorkers(address, RESOURCES, { store, config });
  };
}

/** Another `tmax run` of this name. Its server ends with its run, so one that replaces it needs a server of its own. */
async function localRunToJoin(store: Store, name: string, { replace }: RunOptions): Promise<string | undefined> {
  const address = await serverOf(store, name);
  if (!address) return undefined;
  const [{ connectClient }, { cancelAndWait, findOpen }] = await Promise.all([
    import('./connection.ts'),
    import('./open-run.ts'),
  ]);
  // The run was killed, if its port is now something else's.
  const client = await connectClient(address).catch(() => undefined);
  const open = client && (await findOpen(client, name));
  if (!open || !replace) return open && address;
  console.log(`Cancelling the open run of ${name}, to replace it.`);
  await cancelAndWait(open.handle);
  return undefined;
}

function summary({ stages }: RunResult): string {
  const sections = Object.entries(stages).map(([name, stage]) => {
    const { uses, status, reused, dir, error, notes = [] } = stage;
    const heading = `${name} (${uses}): ${reused ? 'reused' : status}${dir ? `, in ${displayPath(dir)}` : ''}`;
    return [heading, error ?? formatMetrics(stage), ...notes].join('\n').replaceAll('\n', '\n  ');
  });
  return `\n${[...sections, ...formatSweeps(stages)].join('\n')}`;
}
