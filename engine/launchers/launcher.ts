import type { Gpus } from '../../schemas/gpus.ts';
import { Outage } from '../errors.ts';
import type { Store } from '../store/store.ts';

/** All the hosts and GPUs that a stage needs, asked for at once. */
export interface JobRequest {
  /** The same on every try of the same work, and on no other. Letters, digits and `-`. */
  name: string;
  nodes: number;
  gpus_per_node: number;
  /** Folders besides the store that the processes read. A container sees them at the same paths. */
  mounts: string[];
  /** Variables for every process. They go by the launcher's own channel, and into no file. */
  secrets: Record<string, string>;
}

export interface LaunchContext {
  settings: Gpus;
  /** Every host must see it, at the same path. */
  store: Store;
  signal: AbortSignal;
  /** Tells the user why nothing is happening. */
  note?(detail: string): void;
}

export interface JobProcess {
  /** Unique among the processes that run together, and fit for a file name. */
  name: string;
  /** An index into `hosts`. */
  node: number;
  /** Which of its node's GPUs it sees. All of them, if left out. */
  gpus?: { first: number; count: number };
  /** Its input ends when it should stop. SIGTERM follows at once, and later SIGKILL. */
  command: string[];
  cwd?: string;
  env?: Record<string, string>;
  /** A file in the store that gets its output, appended. */
  log: string;
}

/** Hosts and GPUs that are held. Disposing of it frees them, unless another try is about to need them. */
export interface GpuJob extends AsyncDisposable {
  /** Each node's address, which is `LOOPBACK` for a job that is wholly on the worker's host. */
  hosts: string[];
  /** A folder in the store that lasts as long as the job. */
  folder: string;
  /** Aborts when the work is cancelled, the job ends under us, or another worker takes it. */
  signal: AbortSignal;
  /** Aborts shortly before the job's time limit. */
  ending: AbortSignal;
  /**
   * Makes these the job's processes, and gives each one's exit status. Whatever ran before is stopped first,
   * unless it is these very processes: they then go on, even if it was another worker that started them.
   */
  run(processes: JobProcess[]): Promise<Promise<number>[]>;
  /** The work is about to be tried again, so disposal should leave the hosts to that try. */
  keepForRetry(): void;
}

/** Resolves once the hosts are ours, however long the queue. It attaches to a live job of the same name. */
export type Launcher = (request: JobRequest, context: LaunchContext) => Promise<GpuJob>;

/** No retry mends these: a bad option, script or model, and a command that cannot be run or found. */
export const HOPELESS_STATUSES = [2, 126, 127];

export const LOOPBACK = '127.0.0.1';

/** A long stage meets any number of time limits, and an outage uses up none of its retries. */
export const timeLimit = ({ message }: Error): Outage =>
  new Outage('model', `The GPU job stopped near its time limit. ${message}`);
