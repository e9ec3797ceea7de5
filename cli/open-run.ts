import {
  type Client,
  WorkflowExecutionAlreadyStartedError,
  type WorkflowHandle,
  WorkflowNotFoundError,
} from '@temporalio/client';
import { TIMED_OUT, within } from '../engine/async.ts';
import { FatalError } from '../engine/errors.ts';
import { keyOf } from '../engine/hash.ts';
import type { Experiment } from '../engine/recipe/load.ts';
import type { RunRef } from '../engine/runs/results.ts';
import { beginRun, readExperiment } from '../engine/runs/run.ts';
import type { Store } from '../engine/store/store.ts';
import { queues } from '../temporal.config.ts';
import type { ExperimentInput } from '../workflows/experiment.ts';

/** Temporal first waits 10 seconds for the worker that last had the workflow, and only then asks another. */
export const WORKER_ANSWERS_S = 15;

export interface OpenRun {
  handle: WorkflowHandle;
  /** Undefined until a worker has read its recipe. */
  run?: RunRef;
}

const unlessClosed = (error: unknown): undefined => {
  if (!(error instanceof WorkflowNotFoundError)) throw error;
};

export async function findOpen(client: Client, name: string): Promise<OpenRun | undefined> {
  const found = await client.workflow.getHandle(name).describe().catch(unlessClosed);
  if (found?.status.name !== 'RUNNING') return undefined;
  return { handle: client.workflow.getHandle(name, found.runId), run: found.memo?.run as RunRef | undefined };
}

/** Starts the workflow. An open one of the same name is attached to if it has the same recipe, or else replaced. */
export async function startOrAttach(
  client: Client,
  store: Store,
  experiment: Experiment,
  { replace, ...input }: ExperimentInput & { replace?: boolean },
): Promise<Required<OpenRun>> {
  const { name } = experiment;
  for (;;) {
    const open = await findOpen(client, name);
    if (open) {
      const { handle, run } = open;
      if (run && !replace && keyOf(await readExperiment(store, run)) === keyOf(experiment)) {
        console.log(`${name} is running already; attaching to it.`);
        return { handle, run };
      }
      await makeWay(client, handle, replace);
    }
    const run = await beginRun(store, experiment);
    try {
      const options = { workflowId: name, taskQueue: queues.workflows, args: [{ ...input, run }], memo: { run } };
      return { handle: await client.workflow.start('experiment', options), run };
    } catch (error) {
      await store.remove(run.folder);
      if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
    }
  }
}

async function makeWay(client: Client, handle: WorkflowHandle, replace?: boolean): Promise<void> {
  const name = handle.workflowId;
  if (!(await hasWorker(handle))) {
    console.log(`No worker answers for the open run of ${name}; replacing it.`);
    return terminate(client, name);
  }
  if (!replace) {
    throw new FatalError(
      `${name} is still running, with another recipe. Wait for it, or add --replace: its finished work is kept.`,
    );
  }
  console.log(`Cancelling the open run of ${name}, to replace it.`);
  await cancelAndWait(handle);
}

/** A query is the only sure sign: the server goes on listing a dead worker for minutes. */
async function hasWorker(handle: WorkflowHandle): Promise<boolean> {
  const answer = handle.query('status').catch(() => TIMED_OUT);
  return (await within(WORKER_ANSWERS_S, answer)) !== TIMED_OUT;
}

/** Returns once its containers and GPUs are free. */
export async function cancelAndWait(handle: WorkflowHandle): Promise<void> {
  await handle.cancel().catch(unlessClosed);
  await Promise.allSettled([handle.result()]);
}

/** The server would end the children too, but perhaps not before the next run wants their ids. */
async function terminate(client: Client, workflowId: string): Promise<void> {
  const handle = client.workflow.getHandle(workflowId);
  const children = (await handle.describe().catch(unlessClosed))?.raw.pendingChildren ?? [];
  await Promise.all(children.map((child) => terminate(client, child.workflowId ?? '')));
  await handle.terminate('Replaced by tmax run.').catch(unlessClosed);
}
