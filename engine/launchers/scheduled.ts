import { randomUUID } from 'node:crypto';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sharedSignal, TIMED_OUT, within } from '../async.ts';
import { range } from '../collections.ts';
import { FatalError, ignoring, messageOf } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { replaceFile } from '../replace-file.ts';
import { exists, namesIn } from '../store/store.ts';
import {
  type GpuJob,
  type JobProcess,
  type JobRequest,
  type LaunchContext,
  type Launcher,
  LOOPBACK,
  timeLimit,
} from './launcher.ts';
import { lastWords } from './logs.ts';
import { NODE_SCRIPT, processScript } from './scripts.ts';

/** Its `mounts` start with the store, which alone is written to. */
export interface Submission extends JobRequest {
  /** To run once on each node, with the node's number in `TMAX_NODE_RANK`. */
  command: string[];
  /** Where the scheduler may write the job's own output. */
  log: string;
}

/** A service that runs jobs which outlive the worker. Attaching, watching and leases are the same for all. */
export interface Scheduler {
  /** The id of the job with this name that is queued or running, if there is one. */
  find(name: string): Promise<string | undefined>;
  /** Gives the new job's id. A `FatalError` says that no retry would be accepted either. */
  submit(submission: Submission): Promise<string>;
  /** How the job ended, in the scheduler's words; undefined while it is queued or running. */
  ended(id: string): Promise<string | undefined>;
  /** Until a running job's time limit, if it has one. */
  secondsLeft?(id: string): Promise<number | undefined>;
  /** Does nothing to a job that has ended. */
  cancel(id: string): Promise<void>;
}

const FILE_POLL_MS = 500;
/** Schedulers are shared by a whole site, and ask not to be polled hard. */
const SCHEDULER_POLL_MS = 10_000;
/** A wait for hosts that is longer is reported. */
const QUIET_WAIT_S = 10;
/** Time for a training step and a checkpoint. */
const WARNING_S = 600;
/** Temporal's reasons for aborting a try when another worker may get the work. */
const HANDOVERS = ['WORKER_SHUTDOWN', 'TIMED_OUT', 'NOT_FOUND'];

export const scheduled =
  (connect: (context: LaunchContext) => Scheduler | Promise<Scheduler>): Launcher =>
  async (request, context) => {
    const job = await ScheduledJob.open(await connect(context), request, context);
    try {
      await job.waitForHosts();
      return job;
    } catch (error) {
      await job[Symbol.asyncDispose]();
      throw error;
    }
  };

const readText = async (...path: string[]) =>
  (await readFile(join(...path), 'utf8').catch(ignoring('ENOENT', 'ESTALE')))?.trim();

/** Finds the live job or submits one. The folder is named by the request, so a job of another shape is replaced. */
async function findOrSubmit(scheduler: Scheduler, request: JobRequest, { settings, store }: LaunchContext) {
  const name = `tmax-${keyOf([await store.id(), request.name]).slice(0, 16)}`;
  const home = store.path('jobs', name);
  const { learner, sampler, env, python, start_timeout_s, orphan_timeout_s, ...placing } = settings;
  const shape = keyOf([request.nodes, request.gpus_per_node, placing]).slice(0, 8);
  const live = await scheduler.find(name);
  const [earlier] = await namesIn(home);
  if (live && earlier?.startsWith(shape)) return { id: live, folder: join(home, earlier) };

  if (live) await scheduler.cancel(live);
  await rm(home, { recursive: true, force: true, maxRetries: 3 });
  // A job that is still winding down must not read the new job's lease.
  const folder = join(home, `${shape}-${randomUUID().slice(0, 8)}`);
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, 'node.sh'), NODE_SCRIPT);
  await writeFile(join(folder, 'lease'), `submitted ${Math.ceil(orphan_timeout_s)} none\n`);
  const command = ['bash', join(folder, 'node.sh')];
  const mounts = [store.root, ...new Set(request.mounts.filter((path) => !path.startsWith(`${store.root}/`)))];
  return { id: await scheduler.submit({ ...request, name, mounts, command, log: join(folder, 'job.log') }), folder };
}

class ScheduledJob implements GpuJob {
  hosts: string[] = [];
  readonly folder: string;
  readonly signal: AbortSignal;
  readonly ending: AbortSignal;
  readonly #scheduler: Scheduler;
  readonly #id: string;
  readonly #nodes: number;
  readonly #context: LaunchContext;
  readonly #owner = randomUUID();
  readonly #stopped = new AbortController();
  readonly #ending = new AbortController();
  #watchers: Promise<unknown> = Promise.resolve();
  /** The folder of scripts that the nodes should be running. */
  #wanted = 'none';
  #isKept = false;

  private constructor(scheduler: Scheduler, id: string, folder: string, nodes: number, context: LaunchContext) {
    this.#scheduler = scheduler;
    this.#id = id;
    this.#nodes = nodes;
    this.#context = context;
    this.folder = folder;
    this.signal = sharedSignal(context.signal, this.#stopped.signal);
    this.ending = this.#ending.signal;
  }

  static async open(scheduler: Scheduler, request: JobRequest, context: LaunchContext): Promise<ScheduledJob> {
    const { id, folder } = await findOrSubmit(scheduler, request, context);
    const job = new ScheduledJob(scheduler, id, folder, request.nodes, context);
    await replaceFile(join(folder, 'owner'), (draft) => writeFile(draft, job.#owner));
    job.#wanted = (await readText(folder, 'lease'))?.split(' ')[2] ?? 'none';
    job.#watchers = Promise.all([
      job.#every(FILE_POLL_MS, () => job.#renewLease()),
      job.#every(SCHEDULER_POLL_MS, () => job.#checkScheduler()),
    ]);
    return job;
  }

  async waitForHosts(): Promise<void> {
    const arrivals = Promise.all(range(this.#nodes).map((rank) => this.#waitFor(`${rank}.host`)));
    if ((await within(QUIET_WAIT_S, arrivals)) === TIMED_OUT)
      this.#context.note?.(`The GPU job ${this.#id} is waiting for its hosts.`);
    const hosts = await arrivals;
    this.hosts = hosts.every((host) => host === hostname()) ? hosts.map(() => LOOPBACK) : hosts;
    // Only now has it a time limit, and one that is attached to may be close to it.
    await this.#checkScheduler().catch(() => {});
  }

  async run(processes: JobProcess[]): Promise<Promise<number>[]> {
    const scripts = processes.map((wanted) => ({
      name: `${wanted.node}.${wanted.name}.sh`,
      text: processScript(wanted),
    }));
    const key = keyOf(scripts);
    const exits = (folder: string) => scripts.map(({ name }) => join(folder, `${name}.exit`));
    const statuses = await Promise.all(exits(this.#wanted).map((exit) => readText(this.folder, exit)));
    if (!this.#wanted.startsWith(key) || statuses.some((status) => status && status !== '0')) {
      const wanted = `${key}-${randomUUID().slice(0, 8)}`;
      await mkdir(join(this.folder, wanted));
      for (const { name, text } of scripts) await writeFile(join(this.folder, wanted, name), text);
      this.#wanted = wanted;
    }
    const waits = exits(this.#wanted).map((exit) => this.#waitFor(exit).then(Number));
    for (const wait of waits) wait.catch(() => {});
    return waits;
  }

  keepForRetry(): void {
    this.#isKept = true;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopped.abort();
    await this.#watchers;
    const { aborted, reason } = this.#context.signal;
    const isStillWanted = aborted ? HANDOVERS.includes(messageOf(reason)) : this.#isKept;
    if (isStillWanted || !(await this.#isOwner())) return;
    // If the scheduler cannot be reached, the nodes leave by themselves once their folder is gone.
    await this.#scheduler.cancel(this.#id).catch(() => {});
    await rm(join(this.folder, '..'), { recursive: true, force: true, maxRetries: 3 });
  }

  async #isOwner(): Promise<boolean> {
    return (await readText(this.folder, 'owner')) === this.#owner;
  }

  async #renewLease(): Promise<void> {
    if (!(await this.#isOwner())) {
      return this.#stopped.abort(new FatalError('Another run has taken over this GPU job. Run again when it ends.'));
    }
    const lease = `${randomUUID()} ${Math.ceil(this.#context.settings.orphan_timeout_s)} ${this.#wanted}\n`;
    await replaceFile(join(this.folder, 'lease'), (draft) => writeFile(draft, lease));
  }

  async #checkScheduler(): Promise<void> {
    const how = await this.#scheduler.ended(this.#id);
    if (how === undefined) {
      const left_s = await this.#scheduler.secondsLeft?.(this.#id);
      if (left_s !== undefined && left_s < WARNING_S) this.#ending.abort();
      return;
    }
    const output = await lastWords(join(this.folder, 'job.log'));
    const hint = (await exists(join(this.folder, '0.host')))
      ? ''
      : ' It never wrote to the store: can its hosts see it?';
    const error = new Error(`The GPU job ${this.#id} ended: ${how}.${hint} ${output}`.trim());
    this.#stopped.abort(this.ending.aborted ? timeLimit(error) : error);
  }

  /** A check that fails is made again: a scheduler or a file server may be away for a while without harm to the job. */
  async #every(ms: number, check: () => Promise<void>): Promise<void> {
    while (!this.signal.aborted) {
      await check().catch(() => {});
      await sleep(ms, undefined, { signal: this.signal }).catch(() => {});
    }
  }

  async #waitFor(file: string): Promise<string> {
    for (; ; await sleep(FILE_POLL_MS)) {
      this.signal.throwIfAborted();
      const text = await readText(this.folder, file);
      if (text) return text;
    }
  }
}
