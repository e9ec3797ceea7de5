import { once } from 'node:events';
import { UsageError } from '../engine/errors.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { Store } from '../engine/store/store.ts';
import { queues, type Resource } from '../temporal.config.ts';
import { DEFAULT_ADDRESS, DEFAULT_PORT, isListening, startLocalServer } from './temporal-server.ts';
import { RESOURCES, startWorkers } from './workers.ts';

export async function workerCommand({ queue = RESOURCES }: { queue?: string[] }): Promise<void> {
  const unknown = queue.find((name) => !RESOURCES.includes(name as Resource));
  if (unknown) throw new UsageError(`--queue ${unknown}: there is no such queue; ${suggest(unknown, RESOURCES)}`);
  const resources = [...new Set(queue)] as Resource[];
  const store = new Store();
  await store.open();

  const needsServer = !process.env.TEMPORAL_ADDRESS && !(await isListening(DEFAULT_PORT));
  await using server = needsServer ? await startLocalServer({ port: DEFAULT_PORT, ui: true }) : undefined;
  if (server) console.log(`Started a local Temporal server. Its UI is at ${server.ui}`);
  const address = process.env.TEMPORAL_ADDRESS || DEFAULT_ADDRESS;
  await using workers = await startWorkers(address, store, resources);
  console.log(
    `Polling ${resources.map((resource) => queues[resource]).join(', ')} at ${address}, with the store ${store.root}`,
  );

  await Promise.race([
    once(process, 'SIGINT'),
    once(process, 'SIGTERM'),
    workers.running,
    ...(server ? [server.failure] : []),
  ]);
  console.log('Stopping. Other workers will take over the work that was under way.');
}
