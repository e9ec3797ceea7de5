import { ActivityCancellationType, isCancellation, proxyActivities } from '@temporalio/workflow';
import type { Activities } from '../activities/index.ts';
import { queues, type Resource, retry, timeouts } from '../temporal.config.ts';

/** The activities, as run by the workers that have a resource. */
export const on = (resource: Resource) =>
  proxyActivities<Activities>({
    taskQueue: queues[resource],
    startToCloseTimeout: timeouts.activity,
    heartbeatTimeout: timeouts.heartbeat,
    // A cancelled run has released its containers and GPUs by the time that it ends.
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    retry,
  });

/** Fails with the first failure, which closes the workflow and so ends the rest. A cancellation waits for them all. */
export async function all(promises: Promise<unknown>[]): Promise<void> {
  try {
    await Promise.all(promises);
  } catch (error) {
    if (isCancellation(error)) await Promise.allSettled(promises);
    throw error;
  }
}
