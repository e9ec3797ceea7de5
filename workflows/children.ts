import {
  CancellationScope,
  type ChildWorkflowHandle,
  condition,
  defineSignal,
  isCancellation,
  type Workflow,
  type WorkflowResultType,
} from '@temporalio/workflow';

/** How many activities a stage or a shard may have running. 0 pauses it. */
export const lanesSignal = defineSignal<[number]>('lanes');

/** Starts a child with its lanes, tells it whenever they change, and gives its result. */
export async function withLanes<T extends Workflow>(
  lanes: () => number,
  start: (lanes: number) => Promise<ChildWorkflowHandle<T>>,
): Promise<WorkflowResultType<T>> {
  let told = lanes();
  const child = await start(told);
  let hasEnded = false;
  const tell = async () => {
    for (;;) {
      await condition(() => hasEnded || lanes() !== told);
      if (hasEnded) return;
      told = lanes();
      await child.signal(lanesSignal, told);
    }
  };
  // A signal fails only if the child has ended, and then its result says how.
  CancellationScope.nonCancellable(tell).catch(() => {});
  return child.result().finally(() => {
    hasEnded = true;
  });
}

/** Fails with the first failure, which closes the workflow and so ends the rest. A cancellation waits for them all. */
export async function all<T>(promises: Promise<T>[]): Promise<T[]> {
  try {
    return await Promise.all(promises);
  } catch (error) {
    if (isCancellation(error)) await Promise.allSettled(promises);
    throw error;
  }
}
