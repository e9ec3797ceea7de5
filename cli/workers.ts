import { DefaultLogger, NativeConnection, Runtime, Worker, type WorkerOptions } from '@temporalio/worker';
import { createActivities, HEARTBEAT_MS } from '../activities/index.ts';
import { within } from '../engine/async.ts';
import { packagePath } from '../engine/paths.ts';
import { Executor } from '../engine/runs/executor.ts';
import type { Store } from '../engine/store/store.ts';
import * as config from '../temporal.config.ts';
import { queues, type Resource } from '../temporal.config.ts';
import { PROGRESS_QUEUE } from '../workflows/queues.ts';
import { connectionTo, unreachable } from './connection.ts';

const SHUTDOWN_TIMEOUT_S = 20;

export const RESOURCES = Object.keys(queues) as Resource[];

export interface Workers extends AsyncDisposable {
  /** Rejects if a worker fails. */
  running: Promise<unknown>;
}

/** One worker for each resource's queue. Disposing of them cancels their activities and waits for those to end. */
export async function startWorkers(address: string, store: Store, resources: Resource[]): Promise<Workers> {
  // Failures reach the user through the run's events and result, so the SDK's own warnings would only repeat them.
  Runtime.install({
    logger: new DefaultLogger('ERROR'),
    telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} } },
    shutdownSignals: [],
  });
  const { namespace, options } = await connectionTo(address);
  const connection = await NativeConnection.connect(options).catch(unreachable(address));
  const activities = createActivities(store, new Executor(store), config);

  const workersOf = (resource: Resource): WorkerOptions[] => {
    const own = { taskQueue: queues[resource], maxConcurrentActivityTaskExecutions: config.slots[resource] };
    if (resource !== 'workflows') return [own];
    return [
      { ...own, workflowBundle: { codePath: packagePath('dist', 'workflow-bundle.js') } },
      { taskQueue: PROGRESS_QUEUE, maxConcurrentActivityTaskPolls: 1 },
    ];
  };
  const common = { connection, namespace, activities, maxHeartbeatThrottleInterval: HEARTBEAT_MS };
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
