import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Precision } from '../../schemas/stages/index.ts';
import { sharedSignal } from '../async.ts';
import { FatalError, messageOf } from '../errors.ts';
import { learnerPython } from '../hosts/python.ts';
import { Api } from '../models/api.ts';
import { ChatFormat } from '../models/chat-format.ts';
import { patientFetch } from '../models/http.ts';
import { type Model, parseObject } from '../models/model.ts';
import { tokenModel } from '../models/token-model.ts';
import { packagePath } from '../paths.ts';
import { ask, type Server, StatusError } from '../serving/server.ts';
import type { WorkContext } from '../stages/stage.ts';
import type * as protocol from './protocol.ts';

export type Loss = { kind: 'sft' } | { kind: 'dppo'; divergence: 'tv' | 'kl'; threshold: number; temperature: number };

export interface TrainingSequence {
  tokens: number[];
  mask: number[];
  logprobs?: number[];
  advantage?: number;
}

export interface TrainRequest {
  loss: Loss;
  learning_rate: number;
  weight_decay: number;
  max_grad_norm: number;
  sequences: TrainingSequence[];
}

export interface LearnerOptions {
  folder: string;
  precision: Precision;
  /** Whether `folder` holds optimiser state to go on from. */
  resume?: boolean;
}

const BAD_MODEL_EXIT_CODE = 2;
const DEATH_NOTICE_MS = 15_000;
/** A request may wait behind a whole training step. */
const SAMPLING_TIMEOUT_S = 6 * 3600;

/** The Python process that holds the tensors. It exits when its input closes, so it never outlives its worker. */
export class Learner implements AsyncDisposable {
  readonly format: ChatFormat;
  readonly model: Model;
  /** Aborts when the work is cancelled or the process dies, so that its death loses no episodes: the work is retried. */
  readonly signal: AbortSignal;
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #url: string;
  readonly #token: string;

  private constructor(
    process: ChildProcessWithoutNullStreams,
    port: number,
    token: string,
    format: ChatFormat,
    signal: AbortSignal,
  ) {
    this.#process = process;
    this.#url = `http://127.0.0.1:${port}`;
    this.#token = token;
    this.format = format;
    this.signal = signal;
    const endpoint = {
      base_url: `${this.#url}/v1`,
      api_key: token,
      request_timeout_s: SAMPLING_TIMEOUT_S,
      max_retries: 2,
    };
    this.model = tokenModel(new Api(endpoint), format);
  }

  static async start(
    { folder, precision, resume }: LearnerOptions,
    work: Pick<WorkContext, 'signal' | 'logPath'>,
  ): Promise<Learner> {
    const token = randomUUID();
    const args = ['-m', 'tmax_learner', '--model', folder, '--precision', precision, ...(resume ? ['--resume'] : [])];
    // Detached, so that Ctrl-C reaches it through the workflow's cancellation and not as a crash.
    const child = spawn(await learnerPython(), args, {
      env: { ...process.env, TMAX_LEARNER_TOKEN: token },
      cwd: packagePath('learner'),
      detached: true,
    });
    const signal = sharedSignal(work.signal, deathOf(child, work.logPath('learner.log')));
    try {
      const [[line], format] = await Promise.all([
        once(createInterface(child.stdout), 'line', { signal }),
        ChatFormat.load(folder),
      ]);
      return new Learner(child, JSON.parse(line).port, token, format, signal);
    } catch (error) {
      await stop(child);
      throw work.signal.aborted || !(error instanceof Error && error.name === 'AbortError') ? error : signal.reason;
    }
  }

  /** One optimiser step. */
  train(request: TrainRequest): Promise<Record<string, number>> {
    return this.#post('/train', request);
  }

  async save(dir: string, { optimizer }: { optimizer: boolean }): Promise<void> {
    await this.#post('/save', { dir, optimizer });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return stop(this.#process);
  }

  async #post<T>(path: string, body: object): Promise<T> {
    const response = await patientFetch(this.#url + path, {
      method: 'POST',
      headers: { authorization: `Bearer ${this.#token}`, 'content-type': 'application/json' },
      body: JSON.stringify(body),
      signal: this.signal,
    });
    const text = await response.text();
    if (response.ok) return JSON.parse(text);
    const message = `The learner failed: ${(parseObject(text).error as { message?: string } | undefined)?.message ?? text}`;
    // A refused batch, a loss that is not finite or too little memory would be the same on every try.
    throw response.status === 500 ? new Error(message) : new FatalError(message);
  }
}

function deathOf(child: ChildProcessWithoutNullStreams, logPath: string): AbortSignal {
  const death = new AbortController();
  let lastWords = '';
  child.stderr.pipe(createWriteStream(logPath, { flags: 'a' }).on('error', () => child.stderr.resume()));
  child.stderr.on('data', (chunk) => {
    lastWords = (lastWords + chunk).slice(-1000);
  });
  child.once('error', (error) => death.abort(new FatalError(`The learner cannot be started: ${error.message}`)));
  child.once('close', (code, signal) => {
    const message = `The learner ended with ${signal ?? `status ${code}`}. ${lastWords}`.trim();
    death.abort(code === BAD_MODEL_EXIT_CODE ? new FatalError(message) : new Error(message));
  });
  return death.signal;
}

/** Waits for the exit, so that the next stage finds the GPU's memory free. */
async function stop(child: ChildProcessWithoutNullStreams): Promise<void> {
  if (child.kill('SIGKILL')) await once(child, 'exit');
}

/** Speaks to a running learner. */
export class LearnerClient {
  /** As it was at the start. */
  readonly status: protocol.Status;
  readonly #server: Server;
  #updates: number;

  constructor(server: Server, status: protocol.Status) {
    this.#server = server;
    this.status = status;
    this.#updates = status.updates ?? 0; // UNTIL-PYTHON
  }

  /** One optimiser step. */
  async train(request: Omit<protocol.TrainRequest, 'update'>): Promise<protocol.TrainMetrics> {
    // UNTIL-PYTHON
    const {
      batch,
      lines,
      loss: { reduction, ...loss },
      ...rest
    } = request;
    const all = (await readFile(batch, 'utf8')).trim().split('\n');
    const sequences = (lines?.map((line) => all[line] as string) ?? all).map((line) => JSON.parse(line));
    const { updates, ...metrics } = await this.#post('/train', { ...rest, loss, sequences } as never);
    this.#updates += 1;
    return metrics;
  }

  /** The critic's value before each trained token, for each line. */
  async values(request: protocol.BatchFile): Promise<number[][]> {
    return (await this.#post('/values', request)).values;
  }

  async save(dir: string, options: Omit<protocol.SaveRequest, 'dir'>): Promise<void> {
    await this.#post('/save', { dir, ...options });
  }

  async #post<Path extends keyof protocol.Routes>(path: Path, body: protocol.Routes[Path]['request']) {
    try {
      return await ask<protocol.Routes[Path]['reply']>(this.#server, path, body);
    } catch (error) {
      // A connection breaks a moment before the death behind it is known, and the death says more.
      if (!(error instanceof StatusError)) await sleep(DEATH_NOTICE_MS, undefined, this.#server).catch(() => {});
      this.#server.signal.throwIfAborted();
      const message = `The learner failed: ${messageOf(error)}`;
      // A refused batch, a loss that is not finite or too little memory would be the same on every try.
      throw error instanceof StatusError && error.status !== 500 ? new FatalError(message) : new Error(message);
    }
  }
}
