// A stand-in for `vllm serve`, written from the source of vLLM 0.36.0. It has that server's defaults and traps, and
// samples from a real learner process, so that new weights give new logprobs.
// STAND_IN_LOG gets a line for each request. STAND_IN_FAULT makes it a slow or a broken server.
import { spawn } from 'node:child_process';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, cpSync, existsSync, mkdtempSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';

const { STAND_IN_PYTHON, STAND_IN_LOG, STAND_IN_FAULT, TMAX_TOKEN_SHA256, VLLM_SERVER_DEV_MODE } = process.env;
const text = (fallback) => ({ type: 'string', ...(fallback && { default: fallback }) });
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    host: text(),
    port: text('8000'),
    dtype: text('auto'),
    middleware: text(),
    'served-model-name': text(),
    'tensor-parallel-size': text('1'),
    'max-model-len': text('2048'),
    'hf-overrides': text('{}'),
    'logprobs-mode': text('raw_logprobs'),
    'generation-config': text('auto'),
    'language-model-only': { type: 'boolean' },
    'disable-uvicorn-access-log': { type: 'boolean' },
  },
});
const [verb, model] = positionals;
if (verb !== 'serve') process.exit(2);

/** Gives a function that samples from the weights in a folder. The learner ends with this process. */
async function startLearner(folder) {
  const readyFile = join(folder, 'ready.json');
  const head = JSON.parse(flags['hf-overrides']).head_dtype === 'float32' ? [] : ['--no-fp32-head'];
  const args = [`--model=${folder}`, `--precision=${flags.dtype}`, `--ready-file=${readyFile}`, ...head];
  const learner = spawn(STAND_IN_PYTHON, ['-m', 'tmax_learner', ...args], {
    env: { ...process.env, TMAX_TOKEN_SHA256: hash('sha256', 'inner') },
    stdio: ['pipe', 'ignore', 'inherit'],
  });
  learner.on('exit', () => process.exit(1));
  while (!existsSync(readyFile)) await sleep(50);
  const url = `http://127.0.0.1:${JSON.parse(readFileSync(readyFile)).port}/v1/completions`;
  const headers = { authorization: 'Bearer inner', 'content-type': 'application/json' };
  return async (body) => (await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) })).json();
}

/** A learner takes seconds to start, so only weights that are sampled from get one. Their folder may be gone by then. */
function load(folder) {
  const copy = mkdtempSync(join(dirname(STAND_IN_LOG), 'weights-'));
  cpSync(folder, copy, { recursive: true, dereference: true });
  let learner;
  return async (body) => {
    learner ??= startLearner(copy);
    return { ...(await (await learner)(body)), folder };
  };
}

let weights = load(model);
/** What the prefix cache was filled by. It outlasts a reload, and it is all that the stand-in then samples from. */
let cached;
let pause;
const pauses = new EventTarget();
const running = new Set();
const failure = (code, message) => [code, { error: { message, code } }];

async function complete(request) {
  const { prompt, max_tokens = 16, temperature = 1 } = request;
  if (request.model !== (flags['served-model-name'] ?? model)) return failure(404, 'The model does not exist.');
  if (prompt.length + max_tokens > Number(flags['max-model-len']))
    return failure(400, `This model's maximum context length is ${flags['max-model-len']} tokens.`);
  if (pause && pause.mode !== 'keep') return failure(503, 'The engine is paused.');
  await pause?.resumed;

  // A model's generation_config.json usually narrows sampling, and raw logprobs know nothing of the temperature.
  const top_p = flags['generation-config'] === 'vllm' ? request.top_p : 0.5;
  const isRaw = flags['logprobs-mode'] !== 'processed_logprobs' || STAND_IN_FAULT === 'raw_logprobs';
  const state = {};
  running.add(state);
  cached ??= weights;
  // This reply lasts until an update, and what follows a pause is computed from whatever the cache then holds.
  if (STAND_IN_FAULT === 'slow') await once(pauses, 'pause').then(() => pause.resumed);
  cached ??= weights;
  const { choices, folder } = await cached({ ...request, max_tokens, top_p, temperature: isRaw ? 1 : temperature });
  running.delete(state);
  const [{ token_ids, logprobs, finish_reason }] = choices;
  const choice = {
    token_ids: request.return_token_ids ? token_ids : null,
    logprobs: request.logprobs === undefined ? null : logprobs,
    finish_reason: state.isAborted ? 'abort' : finish_reason,
  };
  await pause?.resumed;
  return [200, { choices: [choice], folder }];
}

const devRoutes = {
  'POST /pause': (_, query) => {
    pause = { mode: query.get('mode') ?? 'abort' };
    if (pause.mode === 'abort') for (const state of running) state.isAborted = true;
    if (pause.mode === 'keep') pause.resumed = new Promise((resolve) => Object.assign(pause, { resolve }));
    if (query.get('clear_cache') !== 'false') cached = undefined;
    pauses.dispatchEvent(new Event('pause'));
    return [200, { status: 'paused' }];
  },
  'POST /resume': () => {
    pause?.resolve?.();
    pause = undefined;
    return [200, { status: 'resumed' }];
  },
  'POST /collective_rpc': async ({ method, kwargs = {} }) => {
    if (method !== 'reload_weights') return failure(500, `Method ${method} is not implemented.`);
    if (STAND_IN_FAULT === 'hangs') await new Promise(() => {});
    if (STAND_IN_FAULT === 'slow') await sleep(500);
    // Weights under names that it does not know get a warning in its log, and a 200.
    if (STAND_IN_FAULT === 'ignores_weights') console.log("Following weights were not loaded from checkpoint: {'a'}");
    else weights = load(kwargs.weights_path ?? model);
    return [200, { results: [null] }];
  },
  'POST /reset_prefix_cache': (_, query) => {
    const success = running.size === 0 || query.get('reset_running_requests') === 'true';
    if (success) cached = undefined;
    return [200, { success }];
  },
};

const routes = {
  'GET /health': () => [200],
  'GET /health_generate': () => {
    if (STAND_IN_FAULT === 'hangs') return [503, { status: 'not_ready', reason: 'probe_timeout' }];
    return pause ? [503, { status: 'not_ready', reason: 'sleeping' }] : [200];
  },
  'GET /load': () => [200, { server_load: running.size }],
  'GET /version': () => [200, { version: '0.36.0' }],
  'POST /v1/completions': complete,
  ...(VLLM_SERVER_DEV_MODE === '1' && devRoutes),
};

createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://stand-in');
  const body = request.method === 'POST' ? await json(request).catch(() => ({})) : undefined;
  const token = request.headers.authorization?.replace('Bearer ', '') ?? '';
  const isRefused = flags.middleware === 'tmax_learner.guard.Guard' && hash('sha256', token) !== TMAX_TOKEN_SHA256;
  const route = routes[`${request.method} ${pathname}`] ?? (() => [404, { detail: 'Not Found' }]);
  const [status, reply] = isRefused ? failure(401, 'the bearer token is wrong') : await route(body, searchParams);
  const { host, port } = flags;
  const gpus = process.env.CUDA_VISIBLE_DEVICES;
  const line = { pid: process.pid, host, port, gpus, path: pathname, status, body, reply };
  appendFileSync(STAND_IN_LOG, `${JSON.stringify(line)}\n`);
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(reply));
}).listen(Number(flags.port), flags.host);
