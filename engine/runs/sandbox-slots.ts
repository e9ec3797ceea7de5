import pLimit from 'p-limit';
import type { OpenSandbox, Sandbox } from '../sandbox/sandbox.ts';

/** Lets at most `concurrency` sandboxes be open at once, across all the stages that share the result. */
export function limitSandboxes(concurrency: number, open: OpenSandbox): OpenSandbox {
  const slots = pLimit(concurrency);
  return (task, signal) =>
    new Promise<Sandbox>((resolve, reject) => {
      const holdSlot = async () => {
        signal.throwIfAborted();
        const sandbox = await open(task, signal);
        const close = sandbox.close.bind(sandbox);
        await new Promise<void>((release) =>
          resolve(Object.assign(sandbox, { close: () => close().finally(release) })),
        );
      };
      slots(holdSlot).catch(reject);
    });
}
