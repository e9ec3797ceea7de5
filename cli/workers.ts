import { DefaultLogger, NativeConnection, Runtime, Worker, type WorkerOptions } from '@temporalio/worker';
import { createActivities, HEARTBEAT_MS } from '../activities/index.ts';
import { within } from '../engine/async.ts';
import { FatalError, messageOf } from '../engine/errors.ts';
import type { HostHealth } from '../engine/hosts/health.ts';
import { packagePath } from '../engine/paths.ts';
import { Executor } from '../engine/runs/executor.ts';
import type { Config } from '../engine/runs/results.ts';
import type { Store } from '../engine/store/store.ts';
import { queues, type Resource } from '../temporal.config.ts';
import { PROGRESS_QUEUE } from '../workflows/queues.ts';
import { connectionTo, unreachable } from './connection.ts';
import { healthySlots } from './slots.ts';

const SHUTDOWN_TIMEOUT_S = 20;

export const RESOURCES = Object.keys(queues) as Resource[];

export interface Workers extends AsyncDisposable {
  /** Rejects if a worker fails. */
  running: Promise<unknown>;
}

interface Setting {
  store: Store;
  config: Config;
  executor?: Executor;
  /** Without it, the workers take work whatever the state of the host. */
  health?: HostHealth;
  identity?: string;
}

/** Once, before any worker starts. With an address, the SDK serves its own metrics and ours to Prometheus. */
export function installRuntime(bindAddress?: string): void {
  const metrics = bindAddress ? { prometheus: { bindAddress, countersTotalSuffix: true } } : undefined;
  try {
    // Failures reach the user through the run's events and result, so the SDK's own warnings would only repeat them.
    Runtime.install({
      logger: new DefaultLogger('ERROR'),
      telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} }, metrics },
      shutdownSignals: [],
    });
  } catch (error) {
    throw metrics ? new FatalError(`Metrics cannot be served at ${bindAddress}: ${messageOf(error)}`) : error;
  }
}

/** One worker for each resource's queue. Disposing of them cancels their activities and waits for those to end. */
export async function startWorkers(address: string, resources: Resource[], setting: Setting): Promise<Workers> {
  const { store, config, executor = new Executor(store), health, identity } = setting;
  const { namespace, options } = await connectionTo(address);
  const connection = await NativeConnection.connect(options).catch(unreachable(address));
  const activities = createActivities(store, executor, config);

  const workersOf = (resource: Resource): WorkerOptions[] => {
    const [taskQueue, slots] = [queues[resource], config.slots[resource]];
    const fixed = { taskQueue, maxConcurrentActivityTaskExecutions: slots };
    if (resource !== 'workflows') return [health ? { taskQueue, tuner: healthySlots(slots, health) } : fixed];
    return [
      { ...fixed, workflowBundle: { codePath: packagePath('dist', 'workflow-bundle.js') } },
      { taskQueue: PROGRESS_QUEUE, maxConcurrentActivityTaskPolls: 1 },
    ];
  };
  const common = {
    connection,
    namespace,
    activities,
    maxHeartbeatThrottleInterval: HEARTBEAT_MS,
    ...(identity && { identity }),
  };
  const workers = await Promise.all(resources.flatMap(workersOf).map((own) => Worker.create({ ...common, ...own })));
  const runs = workers.map((worker) => worker.run());
  const running = Promise.all(runs);
  running.catch(() => {});
  return {
    running,
    async [Symbol.asyncDispose]() {
      for (const worker of workers) if (worker.getState() === 'RUNNING') worker.shutdown();
      // With the server gone they never finish. Their containers and learner end with this process all the same.
      await within(SHUTDOWN_TIMEOUT_S, Promise.allSettled(runs));
    },
  };
}
