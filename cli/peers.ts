import { hostname } from 'node:os';
import type { Client } from '@temporalio/client';
import { FatalError } from '../engine/errors.ts';
import type { RunRef } from '../engine/runs/results.ts';
import type { Store } from '../engine/store/store.ts';
import { queues } from '../temporal.config.ts';

/** A live worker polls at least once a minute. The server lists a dead one for five. */
const RECENT_MS = 75_000;
const ACTIVITY_QUEUE = 2;

/** How a worker is listed in Temporal, which is also how other workers learn of its store. */
export const identityOf = (storeId: string): string => `${process.pid}@${hostname()} store=${storeId}`;

/**
 * A worker on the wrong store would fail the work that it took. So it is refused while the fleet has an open run
 * in another store. Before there is one, nothing tells which store is the right one, and it gets a warning.
 */
export async function checkStore(client: Client, store: Store, storeId: string): Promise<string | undefined> {
  const { pollers = [] } = await client.workflowService.describeTaskQueue({
    namespace: client.options.namespace,
    taskQueue: { name: queues.workflows },
    taskQueueType: ACTIVITY_QUEUE,
  });
  const others = pollers
    .filter(({ lastAccessTime }) => Date.now() - 1000 * Number(lastAccessTime?.seconds) < RECENT_MS)
    .map(({ identity }) => (identity ?? '').split(' store='))
    .filter(([, id]) => id && id !== storeId);
  if (others.length === 0) return undefined;

  const advice = `than ${store.root}. Give every host the same TMAX_HOME, or use another namespace.`;
  const query = 'WorkflowType = "experiment" AND ExecutionStatus = "Running"';
  for await (const { workflowId, memo } of client.workflow.list({ query })) {
    const owner = (memo?.run as RunRef | undefined)?.store_id;
    if (others.some(([, id]) => id === owner))
      throw new FatalError(`The open run ${workflowId} and its workers use another store ${advice}`);
  }
  return `The worker ${others[0]?.[0]} uses another store ${advice}`;
}
