import { setTimeout as sleep } from 'node:timers/promises';
import { type Client, WorkflowExecutionAlreadyStartedError, type WorkflowHandle } from '@temporalio/client';
import { rootCause } from '@temporalio/common';
import { allFinished } from '../engine/async.ts';
import { FatalError, messageOf } from '../engine/errors.ts';
import { keyOf } from '../engine/hash.ts';
import type { Experiment } from '../engine/recipe/load.ts';
import { EventReader } from '../engine/runs/events.ts';
import type { RunRef, RunResult } from '../engine/runs/results.ts';
import { readExperiment } from '../engine/runs/run.ts';
import type { Store } from '../engine/store/store.ts';
import { queues } from '../temporal.config.ts';
import type { ExperimentInput } from '../workflows/experiment.ts';
import { Progress } from './progress.ts';

const REFRESH_MS = 250;
const SILENCE_MS = 10_000;

interface Started {
  handle: WorkflowHandle;
  run: RunRef;
}

/** Starts the workflow, or attaches to an open one of the same name and recipe. */
export async function startOrAttach(
  client: Client,
  store: Store,
  experiment: Experiment,
  input: ExperimentInput & { run: RunRef },
): Promise<Started> {
  const workflowId = experiment.name;
  try {
    // The memo answers even when no worker is left to answer a query.
    const options = { workflowId, taskQueue: queues.workflows, args: [input], memo: { run: input.run } };
    return { handle: await client.workflow.start('experiment', options), run: input.run };
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
  }
  const handle = client.workflow.getHandle(workflowId);
  const run = ((await handle.describe()).memo?.run as RunRef | undefined) ?? (await handle.query<RunRef | null>('run'));
  if (!run || keyOf(await readExperiment(store, run)) !== keyOf(experiment)) {
    throw new FatalError(
      `${workflowId} is still running, with another recipe. Wait for it, or run:\n  temporal workflow cancel --workflow-id ${workflowId}`,
    );
  }
  console.log(`${workflowId} is running already; attaching to it.`);
  return { handle, run };
}

/** Shows progress until the workflow ends. The first Ctrl-C cancels it, and a second one leaves at once. */
export async function follow(
  { handle, run }: Started,
  store: Store,
  experiment: Experiment,
  failures: Promise<unknown>[],
): Promise<RunResult> {
  using progress = new Progress(experiment.stages.map(({ name }) => name));
  const events = new EventReader(store.path(run.folder));
  let interrupted = false;
  const interrupt = () => {
    if (interrupted) process.exit(1);
    interrupted = true;
    progress.say('Cancelling. Finished work is kept: run the same command to resume.');
    handle.cancel().catch((error) => progress.say(messageOf(error)));
  };
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);

  const silence = setTimeout(
    () => progress.say('No worker has taken the run yet. Start one with: tmax worker'),
    SILENCE_MS,
  );
  const ending = Promise.race([
    handle.result().then(
      () => undefined,
      (error: Error) => error,
    ),
    ...failures,
  ]);
  let hasEnded = false;
  const shown = (async () => {
    for (let isLast = false; !isLast; await sleep(hasEnded ? 0 : REFRESH_MS)) {
      isLast = hasEnded;
      const news = await events.read();
      if (news.length > 0) clearTimeout(silence);
      progress.update(news);
    }
  })();
  const [error] = await allFinished<unknown>([
    ending.finally(() => {
      hasEnded = true;
      clearTimeout(silence);
    }),
    shown,
  ]);

  const result = await store.find<RunResult>(run.folder, 'result.json');
  if (!result)
    throw new FatalError(
      `The workflow ended without a result: ${rootCause((error as Error | undefined)?.cause) ?? messageOf(error)}`,
    );
  return result;
}
