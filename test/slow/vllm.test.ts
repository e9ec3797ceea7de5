import { hash, randomInt } from 'node:crypto';
import { cp } from 'node:fs/promises';
import { resolve } from 'node:path';
import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { groupBy } from '../../engine/collections.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { SERVED_NAME } from '../../engine/models/token-model.ts';
import { ask } from '../../engine/serving/server.ts';
import { Replica, vllmCommand, vllmEnvironment } from '../../engine/serving/vllm.ts';
import { VLLM_VERSION } from '../../schemas/gpus.ts';
import { eventually, isRunning, project, solving, task, tinyModel } from '../support/project.ts';
import { jsonLines } from '../support/tiny-training.ts';

const sampler = { engine: 'vllm', command: [process.execPath, resolve('test/support/vllm-server.mjs')] };

async function withStandIn(files) {
  const folder = await project(files);
  const variables = { STAND_IN_PYTHON: await learnerPython(), STAND_IN_LOG: `${folder.root}/requests.jsonl` };
  return {
    ...folder,
    variables,
    run: (...args) => folder.run('--set', `gpus.env=${JSON.stringify(variables)}`, ...args),
    requests: () => jsonLines(variables.STAND_IN_LOG),
  };
}

/** The shipped recipe, cut down to the tiny model. Its random weights need a higher rate to move as far. */
function gpuCheck() {
  const small = { harness: 'command_tags', prompts: 'terse', max_tokens: 24, group_size: 2, groups_per_step: 1 };
  return withStandIn({
    'recipe.yaml': {
      name: 'check',
      extends: 'gpu-check',
      sandbox: { concurrency: 2 },
      gpus: { sampler },
      models: { base: tinyModel() },
      stages: {
        tasks: { count: 1 },
        logprobs_agree: { ...small, learning_rate: 1e-2 },
        weights_update: { ...small, learning_rate: 1e-2, steps: 2 },
      },
    },
  });
}

test('gpu-check fails at the stage that names the fault, and passes on two replicas that have none', async () => {
  const folder = await gpuCheck();
  folder.variables.STAND_IN_FAULT = 'raw_logprobs';
  const raw = await folder.run();
  expect(raw.stages.logprobs_agree.error).toMatch(/At step 1, sampled and trained logprobs differ/);

  folder.variables.STAND_IN_FAULT = 'ignores_weights';
  const stale = await folder.run('--fresh', 'logprobs_agree');
  expect([stale.exitCode, stale.stages.logprobs_agree.status]).toEqual([1, 'done']);
  expect(stale.stages.weights_update.error).toMatch(/At step 2, sampled and trained logprobs differ/);
  expect(stale.stderr).toContain('vLLM may be sampling from old weights');

  delete folder.variables.STAND_IN_FAULT;
  const before = (await folder.requests()).length;
  const { status, stages, stderr } = await folder.run('--fresh', 'weights_update', '--set', 'gpus.sampler.replicas=2');
  expect(status, stderr).toBe('done');
  expect(stderr).not.toContain('old weights');
  const steps = await jsonLines(stages.weights_update.dir, 'metrics.jsonl');
  expect(steps.map(({ trained_tokens }) => trained_tokens > 0)).toEqual([true, true]);

  const servers = [...groupBy((await folder.requests()).slice(before), ({ pid }) => pid).values()];
  expect(servers.map(([{ host, gpus }]) => `${host} ${gpus}`).sort()).toEqual(['127.0.0.1 1', '127.0.0.1 2']);
  for (const requests of servers) {
    // A health check may fall in a pause.
    expect(requests.filter(({ status, reply }) => status !== 200 && reply.reason !== 'sleeping')).toEqual([]);
    expect(await isRunning(requests[0].pid)).toBe(false);
    // An episode's second turn goes to the server that sampled its first.
    const turns = requests.filter(({ path }) => path === '/v1/completions');
    const soFar = turns.map(({ body, reply }) => [...body.prompt, ...reply.choices[0].token_ids].join());
    const later = turns.filter(({ body }) => soFar.some((tokens) => body.prompt.join().startsWith(tokens)));
    expect([later.length > 0, later.length * 2]).toEqual([true, turns.length]);
  }
}, 600_000);

/** One stand-in with the engine's own flags, and other weights to give it. */
async function startReplica(STAND_IN_FAULT) {
  const { root, variables } = await withStandIn({});
  const { model: folder } = tinyModel();
  const port = randomInt(20_000, 30_000);
  const [program, ...args] = vllmCommand(
    { ...sampler, args: [], tensor_parallel: 1 },
    { folder, dtype: 'float32', fp32_head: true, context_tokens: 64, host: '127.0.0.1', port },
  );
  const own = { STAND_IN_FAULT, TMAX_TOKEN_SHA256: hash('sha256', 'token'), PYTHONPATH: resolve('learner') };
  const stop = new AbortController();
  const { signal } = stop;
  const env = { ...variables, ...own, ...vllmEnvironment({ updates: true }) };
  const exit = execa(program, args, { env, cancelSignal: signal, reject: false });
  onTestFinished(async () => {
    stop.abort();
    await exit;
  });
  const replica = new Replica({ url: `http://127.0.0.1:${port}`, token: 'token', signal });
  await replica.ready(VLLM_VERSION);
  await cp(folder, `${root}/newer`, { recursive: true });
  return { replica, newer: `${root}/newer` };
}

test('a reply under way is finished by the new weights, and the pause fails no health check', async () => {
  const { replica, newer } = await startReplica('slow');
  const reply = ask(replica.server, '/v1/completions', { model: SERVED_NAME, prompt: [1, 2], max_tokens: 2 });
  await eventually(() => ask(replica.server, '/load')).toEqual({ server_load: 1 });
  const failure = replica.failure(10);
  await replica.reloadWeights(newer, 60);
  const finished = { folder: newer, choices: [{ finish_reason: expect.stringMatching(/stop|length/) }] };
  expect(await Promise.race([reply, failure])).toMatchObject(finished);
});

test('an engine that hangs behind a healthy front end is found out, sampling or reloading', async () => {
  const { replica, newer } = await startReplica('hangs');
  expect((await replica.failure(10)).message).toMatch(/fails its health check.*probe_timeout/);
  await expect(replica.reloadWeights(newer, 0.1)).rejects.toThrow(/did not take the new weights: no answer in 0.1 s/);
});

test('solve runs on vLLM alone, refuses another release or a missing command, and reuses whatever gpus says', async () => {
  const settings = { harness: 'command_tags', prompts: 'terse', max_steps: 1, max_tokens: 4 };
  const folder = await withStandIn({ ...task('a'), ...solving(tinyModel(), settings, { gpus: { sampler } }) });
  const solved = async (...args) => (await folder.run(...args)).stages.solved;
  expect((await solved('--set', 'gpus.sampler.version=0.19.1')).error).toContain('vLLM is at 0.36.0, not 0.19.1');
  expect((await solved('--set', 'gpus.sampler.command=[no-vllm]')).error).toMatch(/status 127.*no-vllm: not found/s);
  expect((await solved()).metrics).toMatchObject({ episodes: 1, lost: 0 });
  expect((await folder.requests()).at(-1).gpus).toBe('0');
  expect((await folder.plan('--set', 'gpus=null')).solved.action).toBe('reuse');
});
