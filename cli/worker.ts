import { once } from 'node:events';
import { Runtime } from '@temporalio/worker';
import { destination, type Logger, pino } from 'pino';
import { UsageError } from '../engine/errors.ts';
import { HostHealth } from '../engine/hosts/health.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { loadConfig } from '../engine/runs/config.ts';
import { logEvent } from '../engine/runs/events.ts';
import { Executor, type Surroundings } from '../engine/runs/executor.ts';
import { Store } from '../engine/store/store.ts';
import { queues, type Resource } from '../temporal.config.ts';
import { every, keepHouse } from './chores.ts';
import { connectClient } from './connection.ts';
import { checkStore, identityOf } from './peers.ts';
import { DEFAULT_ADDRESS, DEFAULT_PORT, isListening, startLocalServer } from './temporal-server.ts';
import { installRuntime, RESOURCES, startWorkers } from './workers.ts';

export interface WorkerOptions {
  queue?: string[];
  config?: string;
  metrics?: string;
}

/** Tests and benchmarks pass `backends` of their own. */
export async function workerCommand(options: WorkerOptions, surroundings: Partial<Surroundings> = {}): Promise<void> {
  const resources = resourcesOf(options);
  const config = await loadConfig(options.config);
  installRuntime(options.metrics && metricsAddress(options.metrics));
  const store = new Store();
  const storeId = await store.open();
  const log = pino(destination({ fd: process.stderr.fd, sync: true }));

  const needsServer = !process.env.TEMPORAL_ADDRESS && !(await isListening(DEFAULT_PORT));
  await using server = needsServer ? await startLocalServer({ port: DEFAULT_PORT, ui: true }) : undefined;
  if (server) log.info(`Started a local Temporal server. Its UI is at ${server.ui}`);
  const address = process.env.TEMPORAL_ADDRESS || DEFAULT_ADDRESS;
  const warning = await checkStore(await connectClient(address), store, storeId);
  if (warning) log.warn(warning);

  const health = resources.some((resource) => resource !== 'workflows')
    ? new HostHealth(config.host, store)
    : undefined;
  if (health) reportHealth(health, log);
  using _checks = health && every(config.host.check_s, () => health.check());
  using _chores = health && keepHouse(config, store, (message) => log.info(message));

  const executor = new Executor(store, { observe: observer(log), health, ...surroundings });
  const identity = identityOf(storeId);
  await using workers = await startWorkers(address, resources, { store, config, executor, health, identity });
  const polled = resources.map((resource) => queues[resource]).join(', ');
  log.info({ slots: config.slots }, `Polling ${polled} at ${address}, with the store ${store.root}`);

  await Promise.race([
    once(process, 'SIGINT'),
    once(process, 'SIGTERM'),
    workers.running,
    ...(server ? [server.failure] : []),
  ]);
  log.info('Stopping. Other workers will take over the work that was under way.');
}

function resourcesOf({ queue = RESOURCES }: WorkerOptions): Resource[] {
  const unknown = queue.find((name) => !RESOURCES.includes(name as Resource));
  if (unknown) throw new UsageError(`--queue ${unknown}: there is no such queue; ${suggest(unknown, RESOURCES)}`);
  return [...new Set(queue)] as Resource[];
}

const metricsAddress = (given: string) => (/^\d+$/.test(given) ? `127.0.0.1:${given}` : given);

/** Logs and counts each event. */
function observer(log: Logger): Surroundings['observe'] {
  const events = Runtime.instance().metricMeter.createCounter('tmax_events', undefined, 'Events logged, by kind.');
  return (run, stage, event) => {
    logEvent(log.child({ run }), stage, event);
    events.add(1, { run, stage, event: event.event });
  };
}

function reportHealth(health: HostHealth, log: Logger): void {
  const fit = Runtime.instance().metricMeter.createGauge('tmax_host_fit', 'int', undefined, '1 if it takes work.');
  health.on('change', () => {
    fit.set(health.fault ? 0 : 1);
    if (health.fault) log.warn(`Taking no sandbox or GPU work. ${health.fault}`);
    else log.info('The host is fit for work.');
  });
}
