import { ActivityCancellationType, proxyActivities } from '@temporalio/workflow';
import type { Activities } from '../activities/index.ts';
import type { RunRef, Tuning } from '../engine/runs/results.ts';
import { PROGRESS_QUEUE } from './queues.ts';

/** Progress shows as the heartbeat of a pending activity, which adds nothing to history however often it changes. */
export const showProgress = (run: RunRef, { timeouts }: Tuning): Promise<void> =>
  proxyActivities<Activities>({
    taskQueue: PROGRESS_QUEUE,
    summary: 'Progress is in its heartbeat details',
    startToCloseTimeout: timeouts.activity_s * 1000,
    heartbeatTimeout: timeouts.heartbeat_s * 1000,
    cancellationType: ActivityCancellationType.ABANDON,
  }).progress(run);
