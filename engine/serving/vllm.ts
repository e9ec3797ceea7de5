import { setTimeout as sleep } from 'node:timers/promises';
import type { Gpus } from '../../schemas/gpus.ts';
import { FatalError, messageOf } from '../errors.ts';
import { SERVED_NAME } from '../models/token-model.ts';
import { ask, type Server } from './server.ts';

const READY_POLL_MS = 500;
const HEALTH_POLL_MS = 15_000;
const HEALTH_TIMEOUT_MS = 60_000;
const MISSES_IN_A_ROW = 4;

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
  VLLM_NO_USAGE_STATS: '1',
  // Only the client closes an idle connection, so a request never races a close.
  VLLM_HTTP_TIMEOUT_KEEP_ALIVE: '86400',
});

const health = (server: Server) =>
  ask({ ...server, signal: AbortSignal.any([server.signal, AbortSignal.timeout(HEALTH_TIMEOUT_MS)]) }, '/health').then(
    () => undefined,
    messageOf,
  );

export async function vllmReady(server: Server, wanted: string): Promise<void> {
  while (await health(server)) await sleep(READY_POLL_MS, undefined, { signal: server.signal });
  const { version } = await ask<{ version: string }>(server, '/version');
  // A build's own label follows the plus sign.
  if (version.split('+')[0] === wanted.split('+')[0]) return;
  throw new FatalError(
    `vLLM is at ${version}, not ${wanted}. Install vllm==${wanted}, or set gpus.sampler.version and run gpu-check.`,
  );
}

/** Resolves, with the reason, once the server has stopped answering. One that hangs does not exit. */
export async function vllmFailure(server: Server): Promise<Error> {
  for (let misses = 0; ; ) {
    await sleep(HEALTH_POLL_MS, undefined, { signal: server.signal });
    const fault = await health(server);
    misses = fault ? misses + 1 : 0;
    if (misses === MISSES_IN_A_ROW) return new Error(`vLLM at ${server.url} fails its health check: ${fault}`);
  }
}

/** Requests under way are frozen, and go on under the new weights with nothing that the old ones computed. */
export async function reloadWeights(server: Server, folder: string): Promise<void> {
  try {
    await ask(server, '/pause?mode=keep', {});
    await ask(server, '/collective_rpc', { method: 'reload_weights', kwargs: { weights_path: folder } });
    // A reset that fails is still a 200.
    const { success } = await ask<{ success: boolean }>(server, '/reset_prefix_cache?reset_running_requests=true', {});
    if (!success) throw new Error('it kept its prefix cache');
    await ask(server, '/resume', {});
  } catch (error) {
    server.signal.throwIfAborted();
    throw new Error(`vLLM at ${server.url} did not take the new weights: ${messageOf(error)}`);
  }
}
