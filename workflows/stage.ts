import { condition, setHandler, startChild, workflowInfo } from '@temporalio/workflow';
import type { PendingWork, StageEnd, StageRef, Tuning } from '../engine/runs/results.ts';
import { on } from './activities.ts';
import { all, lanesSignal, withLanes } from './children.ts';
import { shard } from './shard.ts';

export interface StageInput {
  ref: StageRef;
  lanes: number;
  tuning: Tuning;
}

/** The same for every kind of stage: list what is missing, make it, gather the result. */
export async function stage({ ref, lanes, tuning }: StageInput): Promise<StageEnd> {
  setHandler(lanesSignal, (told) => {
    lanes = told;
  });
  const { prepareStage, finishStage } = on('workflows', tuning);
  const prepared = await prepareStage({ ...ref, patience_s: tuning.patience.at_start_s });
  if (!Array.isArray(prepared)) return prepared;
  await condition(() => lanes > 0);

  const shardsOf = ({ resource, count }: PendingWork, work: number) => {
    const stride = Math.ceil(Math.min(lanes, count) / tuning.fan_out.lanes_per_shard);
    // With fewer lanes than shards, a shard that has none gets its turn when one before it ends.
    const open = Array.from({ length: stride }, (_, first) => first);
    return [...open].map((first) => {
      const workflowId = `${workflowInfo().workflowId}/${work}.${first}`;
      const backlog = { count, stride, next: first, handed_back: [] };
      return withLanes(
        () => Math.max(0, Math.ceil((lanes - open.indexOf(first)) / stride)),
        (lanes) => startChild(shard, { workflowId, args: [{ ref, work, resource, backlog, lanes, tuning }] }),
      ).finally(() => open.splice(open.indexOf(first), 1));
    });
  };
  const stop = (await all(prepared.flatMap(shardsOf))).find(Boolean);
  return stop ? { status: 'cancelled', error: stop } : finishStage({ ...ref, patience_s: tuning.patience.outage_s });
}
