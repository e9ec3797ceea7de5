import { executeChild, workflowInfo } from '@temporalio/workflow';
import type { StageEnd, StageRef } from '../engine/runs/results.ts';
import { fanOut } from '../temporal.config.ts';
import { all, on } from './activities.ts';
import { shard } from './shard.ts';

export interface StageInput {
  ref: StageRef;
  concurrency: number;
  history_limit?: number;
}

/** The same for every kind of stage: list what is missing, make it, gather the result. */
export async function stage({ ref, concurrency, history_limit = fanOut.historyLimit }: StageInput): Promise<StageEnd> {
  const prepared = await on('workflows').prepareStage(ref);
  if (!Array.isArray(prepared)) return prepared;

  const running = prepared.flatMap(({ resource, count }, work): Promise<unknown>[] => {
    if (count === 0) return [];
    if (resource !== 'containers') return [on(resource).performWork({ ...ref, work })];
    const lanes = Math.min(concurrency, count);
    const stride = Math.ceil(lanes / fanOut.lanesPerShard);
    return Array.from({ length: stride }, (_, first) =>
      executeChild(shard, {
        workflowId: `${workflowInfo().workflowId}/${work}.${first}`,
        args: [
          {
            ref,
            work,
            count,
            stride,
            next: first,
            handed_back: [],
            lanes: Math.ceil((lanes - first) / stride),
            history_limit,
          },
        ],
      }),
    );
  });
  await all(running);
  return on('workflows').finishStage(ref);
}
