import { resolve } from 'node:path';
import { expect, test } from 'vitest';
import { groupBy } from '../../engine/collections.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { isRunning, project, solving, task, tinyModel } from '../support/project.ts';
import { jsonLines } from '../support/tiny-training.ts';

async function withStandIn(files) {
  const folder = await project(files);
  const log = `${folder.root}/requests.jsonl`;
  Object.assign(folder.env, { STAND_IN_PYTHON: await learnerPython(), STAND_IN_LOG: log });
  return { ...folder, requests: () => jsonLines(log) };
}

const sampler = { engine: 'vllm', command: [process.execPath, resolve('test/support/vllm-server.mjs')] };

/** The shipped recipe, cut down to the tiny model. Its random weights need a higher rate to move as far. */
function gpuCheck(replicas) {
  const small = { harness: 'command_tags', prompts: 'terse', max_tokens: 24, group_size: 2, groups_per_step: 1 };
  return withStandIn({
    'recipe.yaml': {
      name: 'check',
      extends: 'gpu-check',
      sandbox: { concurrency: 2 },
      gpus: { sampler: { ...sampler, replicas } },
      models: { base: tinyModel() },
      stages: {
        tasks: { count: 1 },
        logprobs_agree: { ...small, learning_rate: 1e-2 },
        weights_update: { ...small, learning_rate: 1e-2, steps: 2 },
      },
    },
  });
}

test('gpu-check passes on two replicas, which share the episodes and take every update', async () => {
  const folder = await gpuCheck(2);
  const { status, stages, stderr } = await folder.run();
  expect(status, stderr).toBe('done');
  const steps = await jsonLines(stages.weights_update.dir, 'metrics.jsonl');
  expect(steps.map(({ trained_tokens }) => trained_tokens > 0)).toEqual([true, true]);

  const servers = [...groupBy(await folder.requests(), ({ pid }) => pid).values()];
  expect(servers.map(([{ host, gpus }]) => `${host} ${gpus}`).sort()).toEqual(
    ['1', '1', '2', '2'].map((gpu) => `127.0.0.1 ${gpu}`),
  );
  for (const requests of servers) {
    expect(requests.filter(({ status }) => status !== 200)).toEqual([]);
    expect(await isRunning(requests[0].pid)).toBe(false);
    // An episode's second turn goes to the server that sampled its first.
    const turns = requests.filter(({ path }) => path === '/v1/completions');
    const soFar = turns.map(({ body, reply }) => [...body.prompt, ...reply.choices[0].token_ids].join());
    const later = turns.filter(({ body }) => soFar.some((tokens) => body.prompt.join().startsWith(tokens)));
    expect([later.length > 0, later.length * 2]).toEqual([true, turns.length]);
  }
});

test('gpu-check fails at the stage that names the fault', async () => {
  const folder = await gpuCheck(1);
  folder.env.STAND_IN_FAULT = 'ignores_weights';
  const { exitCode, stages } = await folder.run();
  expect([exitCode, stages.logprobs_agree.status]).toEqual([1, 'done']);
  expect(stages.weights_update.error).toMatch(/At step 2, sampled and trained logprobs differ/);

  folder.env.STAND_IN_FAULT = 'raw_logprobs';
  const again = await folder.run('--fresh', 'logprobs_agree');
  expect(again.stages.logprobs_agree.error).toMatch(/At step 1, sampled and trained logprobs differ/);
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
