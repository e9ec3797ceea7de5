import { ActivityCancellationType, proxyActivities } from '@temporalio/workflow';
import type { Activities } from '../activities/index.ts';
import type { Tuning } from '../engine/runs/results.ts';
import { queues, type Resource } from '../temporal.config.ts';

export const COUNTS_ITS_OWN_TRIES = Number.POSITIVE_INFINITY;

/** The activities, as run by the workers that have a resource. */
export const on = (
  resource: Resource,
  { timeouts, retry }: Pick<Tuning, 'timeouts' | 'retry'>,
  maximumAttempts = retry.attempts,
) =>
  proxyActivities<Activities>({
    taskQueue: queues[resource],
    startToCloseTimeout: timeouts.activity_s * 1000,
    heartbeatTimeout: timeouts.heartbeat_s * 1000,
    // A cancelled run has released its containers and GPUs by the time that it ends.
    cancellationType: ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    retry: {
      maximumAttempts,
      initialInterval: retry.first_wait_s * 1000,
      maximumInterval: Math.max(retry.first_wait_s, retry.longest_wait_s) * 1000,
    },
  });
