import { addAbortListener } from 'node:events';
import pLimit from 'p-limit';
import { MAX_SECONDS } from '../../schemas/fields.ts';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { within } from '../async.ts';
import { noteUse } from '../sandbox/image-use.ts';
import type { Backend, OpenSandbox, Sandbox } from '../sandbox/sandbox.ts';
import { type SandboxOpener, withCheck } from '../sandbox/supported.ts';
import type { Task } from '../tasks/task.ts';
import { allowedVariables, concealer, expand } from '../tasks/variables.ts';

const START_GRACE_S = 3;

/** A run's way to open sandboxes: at most `concurrency` at once over all its stages, with the variables that it allows. */
export function sandboxOpener(
  settings: SandboxSettings,
  backend: () => Promise<Backend>,
  slots = pLimit(settings.concurrency),
): SandboxOpener {
  const allowed = allowedVariables(settings);
  const conceal = concealer(allowed);

  const open = async (task: Task, release?: () => void): Promise<Sandbox> => {
    const build_timeout_s = Math.min(task.environment.build_timeout_s * settings.build_timeout_multiplier, MAX_SECONDS);
    const environment = { ...task.environment, build_timeout_s, env: expand(task.environment.env, allowed) };
    const sandbox = await (await backend()).open({ ...task, environment }, settings);
    const { image, workdir, defaultUser } = sandbox;
    noteUse(image);
    return {
      image,
      workdir,
      defaultUser,
      conceal,
      spawn: async (argv, options) => sandbox.spawn(argv, { ...options, env: expand(options.env ?? {}, allowed) }),
      close: () => sandbox.close().finally(release),
    };
  };

  const openInSlot = (task: Task, signal: AbortSignal) =>
    new Promise<Sandbox>((resolve, reject) => {
      const holdSlot = async () => {
        signal.throwIfAborted();
        await new Promise<void>((release, fail) => open(task, release).then(resolve, fail));
      };
      slots(holdSlot).catch(reject);
    });

  const openSandbox: OpenSandbox = (task, signal, { companion } = {}) =>
    unlessCancelled(companion ? open(task) : openInSlot(task, signal), signal);
  return withCheck(openSandbox, backend, settings);
}

/** A start gets a moment to finish and be removed. A build takes longer, and others may share it, so it is left to run. */
async function unlessCancelled(opening: Promise<Sandbox>, signal: AbortSignal): Promise<Sandbox> {
  let listener: Disposable | undefined;
  const aborted = new Promise<undefined>((resolve) => {
    listener = addAbortListener(signal, () => resolve(undefined));
  });
  const sandbox = await Promise.race([opening, aborted]).finally(() => listener?.[Symbol.dispose]());
  if (sandbox) return sandbox;
  await within(
    START_GRACE_S,
    opening.then(
      (late) => late.close(),
      () => {},
    ),
  );
  throw signal.reason;
}
