import { setTimeout as sleep } from 'node:timers/promises';
import type { Gpus } from '../../schemas/gpus.ts';
import { TIMED_OUT, within } from '../async.ts';
import { FatalError, messageOf } from '../errors.ts';
import { StatusError } from '../models/http.ts';
import { SERVED_NAME } from '../models/token-model.ts';
import { ask, type Server } from './server.ts';

const READY_POLL_MS = 500;
const HEALTH_POLL_MS = 15_000;
const HEALTH_TIMEOUT_S = 60;
const MISSES_IN_A_ROW = 4;

/** All that vLLM says, and only in its log, when a reload leaves weights as they were. */
export const SKIPPED_WEIGHTS = /Following weights were not loaded from checkpoint.{0,300}/;

export interface VllmOptions {
  folder: string;
  dtype: 'float32' | 'bfloat16';
  fp32_head: boolean;
  context_tokens: number;
  host: string;
  port: number;
}

/** The last of two equal flags counts, so the user's can replace only those that come before them. */
export function vllmCommand({ command, args, tensor_parallel }: Gpus['sampler'], options: VllmOptions): string[] {
  return [
    ...command,
    'serve',
    options.folder,
    // Episodes are text, so a vision tower would only take memory.
    '--language-model-only',
    `--hf-overrides=${JSON.stringify({ head_dtype: options.fp32_head ? 'float32' : 'model' })}`,
    ...args,
    `--served-model-name=${SERVED_NAME}`,
    `--host=${options.host}`,
    `--port=${options.port}`,
    `--dtype=${options.dtype}`,
    `--tensor-parallel-size=${tensor_parallel}`,
    `--max-model-len=${options.context_tokens}`,
    // By default the logprobs are from before the temperature, and the model's own top-k and top-p apply unasked.
    '--logprobs-mode=processed_logprobs',
    '--generation-config=vllm',
    // `--api-key` covers only some paths, and not those that replace the weights.
    '--middleware=tmax_learner.guard.Guard',
    '--disable-uvicorn-access-log',
  ];
}

export const vllmEnvironment = ({ updates }: { updates: boolean }): Record<string, string> => ({
  VLLM_SERVER_DEV_MODE: updates ? '1' : '0',
  // A key from the user's environment would refuse our token.
  VLLM_API_KEY: '',
  // A replica is on one host, so the sockets between its own processes can stay on loopback.
  VLLM_HOST_IP: '127.0.0.1',
  GLOO_SOCKET_IFNAME: 'lo',
  NCCL_SOCKET_IFNAME: 'lo',
  // The middleware that demands the token is Python.
  VLLM_USE_RUST_FRONTEND: '0',
  VLLM_NO_USAGE_STATS: '1',
  // Only the client closes an idle connection, so a request never races a close.
  VLLM_HTTP_TIMEOUT_KEEP_ALIVE: '86400',
});

/** One running `vllm serve`. */
export class Replica {
  readonly server: Server;
  #isReloading = false;

  constructor(server: Server) {
    this.server = server;
  }

  async ready(wanted: string): Promise<void> {
    while (await this.#fault('/health')) await sleep(READY_POLL_MS, undefined, this.server);
    const { version } = await ask<{ version: string }>(this.server, '/version');
    // A build's own label follows the plus sign.
    if (version.split('+')[0] === wanted.split('+')[0]) return;
    throw new FatalError(
      `vLLM is at ${version}, not ${wanted}. Install vllm==${wanted}, or set gpus.sampler.version and run gpu-check.`,
    );
  }

  /** Resolves, with the reason, once it has stopped generating. An engine that hangs still passes `/health`. */
  async failure(poll_ms = HEALTH_POLL_MS): Promise<Error> {
    for (let misses = 0; ; ) {
      await sleep(poll_ms, undefined, this.server);
      const fault = await this.#fault(`/health_generate?timeout_s=${HEALTH_TIMEOUT_S / 2}`);
      // A paused engine fails the check too, and a release that `sampler.version` names may lack the route.
      const isExcused = this.#isReloading || (fault instanceof StatusError && fault.status === 404);
      misses = fault && !isExcused ? misses + 1 : 0;
      if (misses === MISSES_IN_A_ROW)
        return new Error(`vLLM at ${this.server.url} fails its health check: ${messageOf(fault)}`);
    }
  }

  async reloadWeights(folder: string, timeout_s: number): Promise<void> {
    this.#isReloading = true;
    try {
      if ((await within(timeout_s, this.#reload(folder))) === TIMED_OUT)
        throw new Error(`no answer in ${timeout_s} s (gpus.start_timeout_s)`);
    } catch (error) {
      throw new Error(`vLLM at ${this.server.url} did not take the new weights: ${messageOf(error)}`);
    } finally {
      this.#isReloading = false;
    }
  }

  /** Requests under way are frozen, and go on under the new weights with nothing that the old ones computed. */
  async #reload(folder: string): Promise<void> {
    const { server } = this;
    await ask(server, '/pause?mode=keep', {});
    await ask(server, '/collective_rpc', { method: 'reload_weights', kwargs: { weights_path: folder } });
    // A reset that fails is still a 200.
    const { success } = await ask<{ success: boolean }>(server, '/reset_prefix_cache?reset_running_requests=true', {});
    if (!success) throw new Error('it kept its prefix cache');
    await ask(server, '/resume', {});
  }

  #fault(path: string): Promise<Error | undefined> {
    return within(HEALTH_TIMEOUT_S, ask(this.server, path)).then(
      (reply) => (reply === TIMED_OUT ? new Error(`no answer in ${HEALTH_TIMEOUT_S} s`) : undefined),
      (error) => error,
    );
  }
}
