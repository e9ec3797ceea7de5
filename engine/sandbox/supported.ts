import { setImmediate } from 'node:timers/promises';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { distinctBy } from '../collections.ts';
import { FatalError, Outage } from '../errors.ts';
import type { Store } from '../store/store.ts';
import { defineTask } from '../tasks/define.ts';
import { taskReader } from '../tasks/library.ts';
import { environmentsOf, type TaskRef } from '../tasks/task.ts';
import type { Backend, OpenSandbox } from './sandbox.ts';

export type SandboxOpener = OpenSandbox & {
  /** For a stage to call before it plays any of `tasks`. A list that has passed is not read again. */
  check(store: Store, tasks: TaskRef[]): Promise<void>;
};

const MAX_NAMED = 20;

export function withCheck(
  open: OpenSandbox,
  backend: () => Promise<Backend>,
  settings: SandboxSettings,
): SandboxOpener {
  const checks = new WeakMap<TaskRef[], Promise<void>>();
  const check: SandboxOpener['check'] = async (store, tasks) => {
    if (tasks.length === 0) return;
    const checking = checks.get(tasks) ?? backend().then((found) => requireAny(found, settings, store, tasks));
    checks.set(tasks, checking);
    // The engine may only be down for now.
    checking.catch(() => checks.delete(tasks));
    return checking;
  };
  return Object.assign(open, { check });
}

/** A task that the backend refuses is lost when its turn comes. If it would refuse them all, the stage fails now. */
async function requireAny({ check }: Backend, settings: SandboxSettings, store: Store, tasks: TaskRef[]) {
  if (!check) return;
  const read = await taskReader(store);
  const refusals: string[] = [];
  for (const { name, digest } of distinctBy(tasks, (task) => task.digest + task.name)) {
    // Reading the files is synchronous, and a worker's heartbeats must get a turn.
    await setImmediate();
    const task = defineTask(await read({ digest }));
    try {
      for (const environment of environmentsOf(task)) check({ ...task, name, environment }, settings);
      return;
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      refusals.push(error.message);
    }
  }
  const rest = refusals.length > MAX_NAMED ? [`${refusals.length - MAX_NAMED} more tasks cannot run either.`] : [];
  throw new FatalError([...refusals.slice(0, MAX_NAMED), ...rest].join('\n'));
}
