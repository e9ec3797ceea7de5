import { WorkflowUpdateFailedError } from '@temporalio/client';
import { TIMED_OUT, within } from '../engine/async.ts';
import { FatalError, messageOf, UsageError } from '../engine/errors.ts';
import { decimal } from '../engine/format.ts';
import { suggest } from '../engine/recipe/faults.ts';
import type { RunResult } from '../engine/runs/results.ts';
import { runNames, runsOf } from '../engine/runs/run.ts';
import { RunWatcher, settleStages } from '../engine/runs/status.ts';
import { Store } from '../engine/store/store.ts';
import { connectClient } from './connection.ts';
import { cancelAndWait, findOpen, type OpenRun, WORKER_ANSWERS_S } from './open-run.ts';
import { plain, print, printJson, table } from './output.ts';
import { progressRow } from './progress.ts';
import { DEFAULT_ADDRESS, DEFAULT_PORT, isListening, serverOf } from './temporal-server.ts';

/** Longer than a dead worker's activities take to time out. */
const CANCEL_TIMEOUT_S = 60;

export async function locate(store: Store, name: string): Promise<OpenRun | undefined> {
  const address =
    process.env.TEMPORAL_ADDRESS ||
    (await serverOf(store, name)) ||
    ((await isListening(DEFAULT_PORT)) && DEFAULT_ADDRESS);
  return address ? findOpen(await connectClient(address), name) : undefined;
}

async function mustBeOpen(name: string): Promise<OpenRun> {
  const open = await locate(new Store(), name);
  if (!open) throw new FatalError(`${name} is not running. \`tmax run\` starts it, or goes on from where it stopped.`);
  return open;
}

async function statusOf(store: Store, name: string) {
  const open = await locate(store, name);
  const [latest] = await runsOf(store, name);
  const run = open ? open.run : latest && { store_id: (await store.id()) ?? '', folder: latest };
  if (!run && open) throw new FatalError(`No worker has taken ${name} yet. Start one with: tmax worker`);
  if (!run) return undefined;
  const watcher = await RunWatcher.open(store, run);
  await watcher.read();
  const progress = await watcher.status(open ? Date.now() : watcher.lastHeard);
  const result = await store.find<RunResult>(run.folder, 'result.json');
  settleStages(progress, result, !open);
  const isWaiting = progress.paused || Object.values(progress.stages).some(({ status }) => status === 'paused');
  const status = open ? (isWaiting ? 'paused' : 'running') : (result?.status ?? 'stopped');
  return { ...progress, status, dir: store.path(run.folder) };
}

export async function statusCommand(name: string | undefined, { json }: { json?: boolean }): Promise<void> {
  const store = new Store();
  const names = await runNames(store);
  const found = await Promise.all((name ? [name] : names).map((each) => statusOf(store, each)));
  const runs = found.filter((run) => run !== undefined);
  if (name && runs.length === 0) throw new UsageError(`${store.root} has no run "${name}"; ${suggest(name, names)}`);
  if (json) return printJson(name ? runs[0] : { runs });
  if (runs.length === 0) print(`${store.root} has no runs.`);
  for (const { name, status, concurrency, spent_usd, budget_usd, stages } of runs) {
    const spent =
      spent_usd || budget_usd ? `, $${decimal(spent_usd)} spent${budget_usd ? ` of $${budget_usd}` : ''}` : '';
    const entries = Object.entries(stages);
    const reasons = entries.flatMap(([stage, { reason }]) => (reason ? [`${stage}: ${reason}`] : []));
    const lines = [
      `${name}: ${status}, concurrency ${concurrency}${spent}`,
      table(entries.map(progressRow)),
      ...reasons,
    ];
    print(plain(lines.join('\n').replaceAll('\n', '\n  ')));
  }
}

export async function pauseCommand(name: string): Promise<void> {
  await (await mustBeOpen(name)).handle.signal('pause');
  print(`${name} starts nothing more. Episodes that are under way will finish.`);
}

export async function resumeCommand(name: string): Promise<void> {
  await (await mustBeOpen(name)).handle.signal('resume');
  print(`${name} goes on.`);
}

export async function concurrencyCommand(name: string, count: string): Promise<void> {
  const { handle } = await mustBeOpen(name);
  const update = handle.executeUpdate('concurrency', { args: [Number(count)] }).catch((error) => {
    throw error instanceof WorkflowUpdateFailedError ? new UsageError(messageOf(error.cause)) : error;
  });
  if ((await within(2 * WORKER_ANSWERS_S, update)) === TIMED_OUT)
    throw new FatalError(`No worker answers for ${name}. Start one with: tmax worker`);
  print(`${name} now has a concurrency of ${Number(count)}.`);
}

export async function cancelCommand(name: string): Promise<void> {
  const { handle } = await mustBeOpen(name);
  if ((await within(CANCEL_TIMEOUT_S, cancelAndWait(handle))) === TIMED_OUT)
    throw new FatalError(`${name} has not stopped yet. It will once a worker takes up the request.`);
  print(`${name} is cancelled. Finished work is kept: \`tmax run\` goes on from there.`);
}
