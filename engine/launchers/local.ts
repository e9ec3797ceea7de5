import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { FatalError } from '../errors.ts';
import { openScratch } from '../store/scratch.ts';
import { inherited } from './environment.ts';
import { type JobProcess, type Launcher, LOOPBACK } from './launcher.ts';
import { processScript } from './scripts.ts';

/** Children of the worker. They end with it, so there is never a job to attach to. */
export const local: Launcher = async ({ nodes, secrets }, { store, signal }) => {
  if (nodes > 1) throw new FatalError(`This stage needs ${nodes} hosts, and the launcher "local" has one.`);
  const scratch = await openScratch(store);
  let running: { child: ChildProcess; exit: Promise<number> }[] = [];

  const start = (wanted: JobProcess) => {
    // Detached, so that Ctrl-C reaches it through the workflow's cancellation and not as a crash.
    const child = spawn('bash', ['-c', processScript(wanted)], {
      env: { ...inherited(), ...secrets },
      stdio: ['pipe', 'ignore', 'ignore'],
      detached: true,
    });
    const exit = once(child, 'exit').then(([code, signal]) => code ?? 128 + constants.signals[signal as 'SIGKILL']);
    return { child, exit };
  };
  /** Waits for the exits, so that whatever comes next finds the GPUs' memory free. */
  const stop = async () => {
    for (const { child } of running) child.stdin?.destroy();
    await Promise.allSettled(running.map(({ exit }) => exit));
  };

  return {
    hosts: [LOOPBACK],
    folder: scratch.folder,
    signal,
    ending: new AbortController().signal,
    async run(processes) {
      await stop();
      running = processes.map(start);
      return running.map(({ exit }) => exit);
    },
    keepForRetry() {},
    async [Symbol.asyncDispose]() {
      await stop();
      await scratch[Symbol.asyncDispose]();
    },
  };
};
