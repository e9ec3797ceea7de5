import { setTimeout as sleep } from 'node:timers/promises';
import { isGrpcServiceError, type WorkflowHandle } from '@temporalio/client';
import { rootCause } from '@temporalio/common';
import { allFinished } from '../engine/async.ts';
import { FatalError, messageOf } from '../engine/errors.ts';
import type { RunResult } from '../engine/runs/results.ts';
import { RunWatcher } from '../engine/runs/status.ts';
import type { Store } from '../engine/store/store.ts';
import type { OpenRun } from './open-run.ts';
import { Progress } from './progress.ts';

const REFRESH_MS = 250;
const SILENCE_MS = 10_000;
const GRPC_UNAVAILABLE = 14;

/** Shows progress until the workflow ends. The first Ctrl-C cancels it, and a second one leaves at once. */
export async function follow(
  { handle, run }: Required<OpenRun>,
  store: Store,
  failures: Promise<unknown>[],
): Promise<RunResult> {
  using progress = new Progress();
  const watcher = await RunWatcher.open(store, run);
  let interrupted = false;
  const interrupt = () => {
    if (interrupted) process.exit(1);
    interrupted = true;
    progress.say('Cancelling. Finished work is kept, and tmax run resumes from it. Ctrl-C again leaves at once.');
    handle.cancel().catch((error) => progress.say(messageOf(error)));
  };
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);

  const silence = setTimeout(
    () => progress.say('No worker has taken the run yet. Start one with: tmax worker'),
    SILENCE_MS,
  );
  const ending = Promise.race([endOf(handle, progress), ...failures]);
  const ended = new AbortController();
  const pause = () => sleep(REFRESH_MS, undefined, ended).catch(() => {});
  const shown = (async () => {
    for (let isLast = false; !isLast; await pause()) {
      isLast = ended.signal.aborted;
      const news = await watcher.read();
      if (news.length > 0) clearTimeout(silence);
      progress.update(news, watcher.stages());
    }
  })();
  const [error] = await allFinished<unknown>([
    ending.finally(() => {
      ended.abort();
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

/** The workflow's failure, if it has one. A run outlives a restart of its fleet's server, and so does this wait. */
async function endOf(handle: WorkflowHandle, progress: Progress): Promise<Error | undefined> {
  for (; ; await sleep(SILENCE_MS)) {
    const error = await handle.result().then(
      () => undefined,
      (failure: Error) => failure,
    );
    const isServerDown = isGrpcServiceError(error?.cause) && error.cause.code === GRPC_UNAVAILABLE;
    if (!isServerDown || !process.env.TEMPORAL_ADDRESS) return error;
    progress.say('The Temporal server does not answer. Waiting for it; Ctrl-C twice leaves.');
  }
}
