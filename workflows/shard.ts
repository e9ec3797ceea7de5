import { continueAsNew, workflowInfo } from '@temporalio/workflow';
import type { StageRef } from '../engine/runs/results.ts';
import { fanOut } from '../temporal.config.ts';
import { all, on } from './activities.ts';

export interface ShardInput {
  ref: StageRef;
  work: number;
  /** The shard owns every `stride`th of the `count` pending items, from `next` on. */
  count: number;
  stride: number;
  next: number;
  /** Items that an activity was given and did not start. */
  handed_back: number[];
  /** Activities at once. Each has one sandbox open at a time. */
  lanes: number;
  history_limit: number;
}

/** Keeps its lanes full until its items are done. */
export async function shard(input: ShardInput): Promise<void> {
  const { ref, work, count, stride, lanes, history_limit, handed_back } = input;
  let { next } = input;
  const remaining = () => handed_back.length + Math.max(0, Math.ceil((count - next) / stride));

  // Batches shrink as the end nears, so that all lanes finish together.
  const takeBatch = () => {
    const size = Math.min(fanOut.maxBatch, Math.ceil(remaining() / (2 * lanes)));
    const positions = handed_back.splice(0, size);
    for (; positions.length < size; next += stride) positions.push(next);
    return positions;
  };
  const lane = async () => {
    do {
      const positions = takeBatch();
      if (positions.length === 0) return;
      const performed = await on('containers').performWork({ ...ref, work, positions });
      handed_back.push(...positions.slice(performed));
    } while (workflowInfo().historyLength < history_limit);
  };

  await all(Array.from({ length: lanes }, lane));
  if (remaining() > 0) await continueAsNew<typeof shard>({ ...input, next, handed_back });
}
