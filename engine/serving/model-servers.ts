import assert from 'node:assert';
import { hash, randomUUID } from 'node:crypto';
import { mkdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Gpus } from '../../schemas/gpus.ts';
import { sharedSignal, TIMED_OUT, within } from '../async.ts';
import { FatalError, ignoring } from '../errors.ts';
import { launch } from '../launchers/launch.ts';
import { type GpuJob, timeLimit } from '../launchers/launcher.ts';
import { wordsFromNow } from '../launchers/logs.ts';
import { Api } from '../models/api.ts';
import { ChatFormat } from '../models/chat-format.ts';
import type { Model } from '../models/model.ts';
import { tokenModel } from '../models/token-model.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { Store } from '../store/store.ts';
import { balanced } from './balance.ts';
import { describeExit, type LoggedProcess } from './exits.ts';
import { LearnerClient } from './learner.ts';
import { type Placement, place } from './placement.ts';
import { mountsFor, processesOf, servedPrecision, type WeightsOptions } from './processes.ts';
import type { Ready } from './protocol.ts';
import type { Server } from './server.ts';
import { Replica, SKIPPED_WEIGHTS } from './vllm.ts';

export interface ServersRequest {
  /** The same on every try of the same work, such as its key. */
  name: string;
  trains: boolean;
  /** With the longest episode that will be played. */
  samples: { context_tokens: number } | false;
}

type Context = { store: Store; gpus: Gpus } & Pick<WorkContext, 'signal' | 'logPath' | 'emit'>;

/** One start of all the processes. */
interface Session {
  weights: WeightsOptions;
  learner?: LearnerClient;
  replicas: Replica[];
  /** The end of the first replica's log. */
  vllmWords?: LoggedProcess['words'];
  model: Model;
}

const READY_POLL_MS = 50;
/** A request may wait behind a whole training step. Its retries outlast the time that it takes to notice a death. */
const SAMPLING = { request_timeout_s: 6 * 3600, max_retries: 5 };
/** Enough for a warning that names every weight of a model. */
const WARNING_BYTES = 2 ** 18;

/**
 * A stage's learner and samplers, in one job. They always start from the weights that are named, in a job that
 * was attached to as well, and with a new token: a stale worker is locked out, and no secret has to be handed on.
 */
export class ModelServers implements AsyncDisposable {
  readonly format: ChatFormat;
  /** Aborts when the work is cancelled or a server dies, so that its death loses no episodes: the work is retried. */
  readonly signal: AbortSignal;
  /** Aborts shortly before the job's time limit, when a checkpoint would save the most. */
  readonly ending: AbortSignal;
  /** Each episode keeps to one server. */
  readonly model: Model = (tools, sampling) => this.#session.model(tools, sampling);
  readonly #job: GpuJob;
  readonly #request: ServersRequest;
  readonly #placement: Placement;
  readonly #context: Context;
  readonly #death = new AbortController();
  /** Aborts when the processes are about to be stopped on purpose. */
  #retirement = new AbortController();
  #session!: Session;
  #hasWarned = false;

  private constructor(
    job: GpuJob,
    format: ChatFormat,
    request: ServersRequest,
    placement: Placement,
    context: Context,
  ) {
    this.#job = job;
    this.#request = request;
    this.#placement = placement;
    this.#context = context;
    this.format = format;
    this.signal = sharedSignal(job.signal, this.#death.signal);
    this.ending = job.ending;
  }

  static async start(request: ServersRequest, weights: WeightsOptions, context: Context): Promise<ModelServers> {
    const { gpus, store, signal, emit } = context;
    // Before the job, so that a model that is of no use waits in no queue.
    const format = await ChatFormat.load(weights.folder);
    const placement = place(gpus, { trains: request.trains, samples: request.samples !== false });
    const { nodes, gpus_per_node } = placement;
    const job = await launch(
      { name: request.name, nodes, gpus_per_node, mounts: mountsFor(weights), secrets: {} },
      { settings: gpus, store, signal, note: (detail) => emit({ event: 'note', detail }) },
    );
    const servers = new ModelServers(job, format, request, placement, context);
    try {
      await servers.restart(weights);
      return servers;
    } catch (error) {
      await servers[Symbol.asyncDispose]();
      throw error;
    }
  }

  get learner(): LearnerClient {
    return this.#session.learner ?? assert.fail('These servers were not started to train.');
  }

  /** Resolves once every sampler has the learner's weights. Requests under way carry on under them. */
  async updateSamplers(): Promise<void> {
    const { replicas, weights, vllmWords } = this.#session;
    const { gpus, emit } = this.#context;
    if (replicas.length === 0) return;
    const exports = join(this.#job.folder, 'weights');
    // A new name each time, so that no host reads the last one's files from its own cache.
    const folder = join(exports, randomUUID());
    await rm(exports, { recursive: true, force: true });
    await mkdir(folder, { recursive: true });
    await this.learner.save(folder, { optimizer: false, precision: servedPrecision(weights) });
    // A replica that fails here is left paused, so it is as good as dead.
    await Promise.all(replicas.map((replica) => replica.reloadWeights(folder, gpus.start_timeout_s))).catch((error) => {
      this.#fail(error);
      throw this.signal.reason;
    });
    const skipped = !this.#hasWarned && SKIPPED_WEIGHTS.exec((await vllmWords?.(WARNING_BYTES)) ?? '');
    if (!skipped) return;
    this.#hasWarned = true;
    emit({ event: 'note', detail: `vLLM may be sampling from old weights. Its log says: ${skipped[0]}` });
  }

  /** Work that `signal` cuts short fails with the reason, which says whether to retry, and not with a bare abort. */
  explained<T>(work: Promise<T>): Promise<T> {
    return work.catch((error) => Promise.reject(this.signal.aborted ? this.signal.reason : error));
  }

  /** Starts every server again from these weights, and keeps the hosts. No episode may be under way. */
  async restart(weights: WeightsOptions): Promise<void> {
    this.#retirement.abort();
    this.#retirement = new AbortController();
    const signal = sharedSignal(this.signal, this.#retirement.signal);
    const { start_timeout_s } = this.#context.gpus;
    const session = await this.explained(within(start_timeout_s, this.#startSession(weights, signal)));
    if (session === TIMED_OUT) {
      const logs = this.#context.logPath('*.log');
      throw new FatalError(
        `The model servers were not ready in ${start_timeout_s} s (gpus.start_timeout_s). See ${logs}, ` +
          `and check that this worker can reach ${[...new Set(this.#job.hosts)].join(', ')}.`,
      );
    }
    this.#session = session;
  }

  [Symbol.asyncDispose](): PromiseLike<void> {
    this.#retirement.abort();
    return this.#job[Symbol.asyncDispose]();
  }

  async #startSession(weights: WeightsOptions, signal: AbortSignal): Promise<Session> {
    const { gpus, logPath } = this.#context;
    const { samples } = this.#request;
    const job = this.#job;
    const token = randomUUID();
    const ready_file = join(job.folder, `ready-${randomUUID()}.json`);
    const processes = await processesOf({
      ...{ job, gpus, placement: this.#placement, weights, ready_file, logPath },
      context_tokens: Math.min(samples ? samples.context_tokens : 0, this.format.contextTokens),
      token_sha256: hash('sha256', token),
    });
    const watch = (failure: Promise<Error>) =>
      failure.catch((error: Error) => error).then((error) => signal.aborted || this.#fail(error));
    const logged = await Promise.all(processes.map(async (each) => ({ ...each, words: await wordsFromNow(each.log) })));
    for (const [index, exit] of (await job.run(processes)).entries())
      watch(exit.then((status) => describeExit(logged[index] as LoggedProcess, status, logged)));

    const at = (node: number, port: number): Server => ({ url: `http://${job.hosts[node]}:${port}`, token, signal });
    const replicas = processes.flatMap(({ node, port }) => (port ? [new Replica(at(node, port))] : []));
    const [ready] = await Promise.all([
      this.#placement.learner.length > 0 ? readReady(ready_file, signal) : undefined,
      ...replicas.map((replica) => replica.ready(gpus.sampler.version)),
    ]);
    for (const replica of replicas) watch(replica.failure());

    const samplers = ready && replicas.length === 0 ? [at(0, ready.port)] : replicas.map(({ server }) => server);
    const apis = samplers.map(({ url }) => new Api({ base_url: `${url}/v1`, api_key: token, ...SAMPLING }));
    return {
      weights,
      learner: ready && new LearnerClient(at(0, ready.port), ready),
      replicas,
      vllmWords: logged.find(({ port }) => port)?.words,
      model: balanced(apis.map((api) => tokenModel(api, this.format))),
    };
  }

  #fail(error: Error): void {
    const isFinal = error instanceof FatalError;
    if (!isFinal) this.#job.keepForRetry();
    this.#death.abort(isFinal || !this.ending.aborted ? error : timeLimit(error));
  }
}

async function readReady(path: string, signal: AbortSignal): Promise<Ready> {
  for (; ; await sleep(READY_POLL_MS, undefined, { signal })) {
    const text = await readFile(path, 'utf8').catch(ignoring('ENOENT'));
    if (text) return JSON.parse(text);
  }
}
