import pLimit from 'p-limit';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import type { Backend, OpenSandbox, Sandbox } from '../sandbox/sandbox.ts';
import type { Task } from '../tasks/task.ts';
import { allowedVariables, concealer, expand } from '../tasks/variables.ts';

/** A run's way to open sandboxes: at most `concurrency` at once over all its stages, with the variables that it allows. */
export function sandboxOpener(settings: SandboxSettings, backend: () => Promise<Backend>): OpenSandbox {
  const slots = pLimit(settings.concurrency);
  const allowed = allowedVariables(settings);
  const conceal = concealer(allowed);

  const open = async (task: Task, release?: () => void): Promise<Sandbox> => {
    const environment = { ...task.environment, env: expand(task.environment.env, allowed) };
    const sandbox = await (await backend()).open({ ...task, environment }, settings);
    const { image, workdir, defaultUser } = sandbox;
    return {
      image,
      workdir,
      defaultUser,
      conceal,
      spawn: async (argv, options) => sandbox.spawn(argv, { ...options, env: expand(options.env ?? {}, allowed) }),
      close: () => sandbox.close().finally(release),
    };
  };

  return (task, signal, { companion } = {}) => {
    if (companion) return open(task);
    return new Promise((resolve, reject) => {
      const holdSlot = async () => {
        signal.throwIfAborted();
        await new Promise<void>((release, fail) => open(task, release).then(resolve, fail));
      };
      slots(holdSlot).catch(reject);
    });
  };
}
