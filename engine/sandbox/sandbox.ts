import type { Readable, Writable } from 'node:stream';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { MAIN } from '../tasks/compose.ts';
import { LOG_FOLDERS } from '../tasks/compose-service.ts';
import type { Env, Task, TaskDefinition } from '../tasks/task.ts';
import type { Concealer } from '../tasks/variables.ts';

export interface ProcessOptions {
  /** The image's own user, if left out. */
  user?: string;
  env?: Env;
  /** A Compose sidecar to run in, instead of the agent's own container. */
  service?: string;
  /** It is an agent's shell. This and `whole_input` only let a backend start a process more cheaply. */
  is_shell?: boolean;
  /** All that will be written to it, given only for a process that leaves nothing behind to hold its output. */
  whole_input?: Buffer;
  /** For a person. A backend that has no terminals gives pipes, and no `resize`. */
  wants_terminal?: boolean;
}

export interface SandboxProcess {
  stdin: Writable;
  /** Standard output and standard error, merged. It ends when the process or the sandbox does. */
  output: Readable;
  /** Call it once `output` has ended. */
  exitCode(): Promise<number>;
  /** Only on a terminal. It never rejects. */
  resize?(rows: number, columns: number): Promise<unknown>;
}

/**
 * One isolated machine, for one episode. A backend only starts processes: the shell, uploads and grading are
 * built on that once. Methods reject with `SandboxDied` or an `Outage`, after looking at which one it was.
 */
export interface Sandbox {
  /** What the image's name resolved to. */
  readonly image: string;
  readonly workdir: string;
  /** Empty for root. */
  readonly defaultUser: string;
  /** Starts in `/`, which the agent cannot delete. */
  spawn(argv: string[], options: ProcessOptions): Promise<SandboxProcess>;
  /** Takes the secrets that the sandbox was given out of text that came from it. */
  readonly conceal?: Concealer;
  /** Ends every process and frees everything. It never rejects. */
  close(): Promise<void>;
}

export const MAKE_LOG_FOLDERS = `mkdir -p ${Object.values(LOG_FOLDERS).join(' ')} && chmod 777 /logs/{agent,artifacts}`;

/** What a task's files say, with no need for its folder. */
export type NamedDefinition = TaskDefinition & Pick<Task, 'name'>;

export const hasNetwork = ({ environment }: TaskDefinition, settings: SandboxSettings): boolean =>
  environment.network && settings.network === 'task';

/** One worker's way to make sandboxes. It rejects with an `Outage` of the `task` for one that it can never run. */
export interface Backend {
  /** Throws that error for all that shows without the task's image. Absent if it would never throw. */
  readonly check?: (task: NamedDefinition, settings: SandboxSettings) => void;
  open(task: Task, settings: SandboxSettings): Promise<Sandbox>;
}

/** A companion shares the slot of a sandbox that its caller has open. Waiting for one of its own could deadlock. */
export type OpenSandbox = (task: Task, signal: AbortSignal, options?: { companion?: boolean }) => Promise<Sandbox>;

/** Closes the sandbox when `action` ends, or at once if the signal aborts. */
export async function withSandbox<T>(
  opening: Promise<Sandbox>,
  signal: AbortSignal,
  action: (sandbox: Sandbox) => Promise<T>,
): Promise<T> {
  const sandbox = await opening;
  const close = () => sandbox.close();
  signal.addEventListener('abort', close);
  try {
    signal.throwIfAborted();
    return await action(sandbox);
  } finally {
    signal.removeEventListener('abort', close);
    await close();
    // Cancelling kills the sandbox, and that must not pass for an outcome.
    signal.throwIfAborted();
  }
}

/** The sandbox is gone or cannot start a process, while its engine is healthy: the agent may have done it. */
export class SandboxDied extends Error {
  override name = 'SandboxDied';
}

export const noService = (name: string): SandboxDied => new SandboxDied(`The task has no service "${name}".`);

/** For a sandbox that has no sidecars. */
export function requireMain({ service = MAIN }: ProcessOptions): void {
  if (service !== MAIN) throw noService(service);
}
