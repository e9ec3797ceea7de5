import { setTimeout as sleep } from 'node:timers/promises';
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
      const news = await watcher.read();
      if (news.length > 0) clearTimeout(silence);
      progress.update(news, watcher.stages());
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
