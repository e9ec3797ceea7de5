import { Client, Connection } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { createActivities } from '../activities/index.ts';
import { within } from '../engine/async.ts';
import { FatalError, messageOf } from '../engine/errors.ts';
import { packagePath } from '../engine/paths.ts';
import type { Store } from '../engine/store/store.ts';
import { queues, type Resource, slots, timeouts } from '../temporal.config.ts';

const SHUTDOWN_TIMEOUT_S = 20;

export const RESOURCES = Object.keys(queues) as Resource[];

/** The namespace and key are for the server at `TEMPORAL_ADDRESS`; a local one has neither. */
function settingsFor(address: string) {
  const { TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY } = process.env;
  const namespace = (TEMPORAL_ADDRESS && TEMPORAL_NAMESPACE) || 'default';
  return { namespace, connection: { address, apiKey: (TEMPORAL_ADDRESS && TEMPORAL_API_KEY) || undefined } };
}

const unreachable = (address: string) => (error: unknown) => {
  throw new FatalError(`The Temporal server at ${address} cannot be reached: ${messageOf(error)}`);
};

export async function connectClient(address: string): Promise<Client> {
  const { namespace, connection } = settingsFor(address);
  return new Client({ namespace, connection: await Connection.connect(connection).catch(unreachable(address)) });
}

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
  const { namespace, connection: options } = settingsFor(address);
  const connection = await NativeConnection.connect(options).catch(unreachable(address));
  const activities = createActivities(store);
  const workers = await Promise.all(
    resources.map((resource) =>
      Worker.create({
        connection,
        namespace,
        taskQueue: queues[resource],
        activities,
        workflowBundle: resource === 'workflows' ? { codePath: packagePath('dist', 'workflow-bundle.js') } : undefined,
        maxConcurrentActivityTaskExecutions: slots[resource],
        maxHeartbeatThrottleInterval: timeouts.heartbeatIntervalMs,
      }),
    ),
  );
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
