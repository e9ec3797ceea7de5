import { UsageError } from '../engine/errors.ts';
import type { Experiment } from '../engine/recipe/load.ts';
import type { Store } from '../engine/store/store.ts';
import { announceServer, serverOf, startLocalServer } from './temporal-server.ts';

export interface ExecuteOptions {
  replace?: boolean;
  ui?: boolean;
  config?: string;
}

/** Runs a recipe on Temporal. With no address, on a server and workers that live as long as the command. */
export async function execute(store: Store, experiment: Experiment, recipe: string, options: ExecuteOptions) {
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
async function localWorkers(store: Store, options: ExecuteOptions) {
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
async function localRunToJoin(store: Store, name: string, { replace }: ExecuteOptions): Promise<string | undefined> {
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
