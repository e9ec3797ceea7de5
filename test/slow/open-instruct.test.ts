import { hash } from 'node:crypto';
import { once } from 'node:events';
import { chmod, mkdir, readdir, readFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join, resolve } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { writeConversationDataset } from '../../engine/open-instruct/conversation-dataset.ts';
import { writeModelCache } from '../../engine/open-instruct/model-cache.ts';
import { Progress } from '../../engine/open-instruct/progress.ts';
import { shellQuote } from '../../engine/text.ts';
import { beakerServer } from '../support/beaker-server.ts';
import { startDocker } from '../support/engines.ts';
import { fakeWeights } from '../support/fake-weights.ts';
import { call } from '../support/model-server.mjs';
import { BASE_IMAGE, project, task } from '../support/project.ts';
import { pythonWith } from '../support/python-tools.ts';
import { jsonLines } from '../support/tiny-training.ts';

const PROGRAMS = ['python', 'accelerate', 'ray'];
const STAND_IN = [process.execPath, resolve('test/support/open-instruct.mjs')].map(shellQuote).join(' ');

const question = { role: 'user', content: 'List the files.' };
const answer = { role: 'assistant', content: '', reasoning_content: 'Easy.', tool_calls: [call('ls')] };

async function lab({ warm = {}, policy = {}, ...top } = {}) {
  const theirs = (more) => ({ trainer: 'open_instruct', open_instruct: { folder: './fork', ...more } });
  const folder = await project({
    ...Object.fromEntries(Object.entries(fakeWeights('qwen3_5')).map(([name, text]) => [`model/${name}`, text])),
    ...Object.fromEntries(
      PROGRAMS.map((name) => [`fork/.venv/bin/${name}`, `#!/bin/bash\nexec ${STAND_IN} ${name} "$@"`]),
    ),
    ...task('prebuilt', { environment: 'workdir = "/workspace"', files: { 'environment/data.txt': '1' } }),
    ...task('built', {
      files: {
        'task.toml': '[environment]\nallow_internet = false',
        'environment/Dockerfile': `FROM ${BASE_IMAGE}\nLABEL built=yes\n`,
      },
    }),
    ...task('wordy', { files: { 'instruction.md': 'word '.repeat(3000) } }),
    ...task('sealed', { toml: '[agent]\nuser = "agent"' }),
    'chats.jsonl': `${JSON.stringify({ messages: [question, answer] })}\n`,
    'recipe.yaml': {
      name: 'theirs',
      sandbox: { concurrency: 2 },
      models: { base: { provider: 'huggingface', model: './model' } },
      stages: {
        mine: { uses: 'import', from: './tasks' },
        warm: { uses: 'sft', model: 'base', episodes: { file: './chats.jsonl' }, fp32_head: false, ...theirs(warm) },
        policy: {
          ...{ uses: 'rl', model: 'warm', tasks: 'mine', steps: 6, groups_per_step: 1, async_steps: 2 },
          ...{ unsubmitted: 'zero', slow_groups: 'drop', collapse: { action: 'ignore' }, save_every: 4, keep_last: 1 },
          tracking: { wandb: { project: 'p' }, tensorboard: true },
          ...theirs({ flags: { checkpoint_state_freq: 2 }, ...policy }),
        },
        branch: { uses: 'sft', model: 'policy@4', episodes: { file: './chats.jsonl' }, fp32_head: false, ...theirs() },
      },
      ...top,
    },
  });
  for (const name of PROGRAMS) await chmod(join(folder.root, 'fork/.venv/bin', name), 0o755);
  const calls = async (program) =>
    (await jsonLines(folder.root, 'fork/calls.jsonl')).filter((entry) => entry.program === program);
  return Object.assign(folder, { calls });
}

const weightsOf = ({ dir }) => readFile(join(dir, 'model.safetensors'), 'utf8');

test("TMax's trainer gets its datasets, is resumed after each crash, and its weights are passed on", async () => {
  const folder = await lab();
  Object.assign(folder.env, { WANDB_API_KEY: 'wandb-secret' });
  // The second comes between the last state and the weights, and the third after the weights.
  await folder.write({ 'fork/crash-3': '', 'fork/crash-6': '', 'fork/crash-in-clean-up': '' });
  const { stages, stderr, exitCode } = await folder.run();
  expect(exitCode, stderr).toBe(0);

  expect(await weightsOf(stages.policy)).toBe('base > accelerate 2 > python 6');
  expect(await weightsOf(stages.branch)).toBe('base > accelerate 2 > python 4 > accelerate 2');
  expect(stages.warm.metrics).toMatchObject({ steps: 2, episodes: 1, first_loss: 1, last_loss: 0.5 });
  expect(stages.policy.metrics).toMatchObject({ steps: 6, tasks: 2, first_reward: 0.1, last_reward: 0.6 });
  expect(Object.keys(stages.policy.metrics.left_out).sort()).toEqual([
    'a prompt over max_prompt_tokens',
    expect.stringContaining('users'),
  ]);
  expect((await jsonLines(stages.policy.dir, 'metrics.jsonl')).map(({ step }) => step)).toEqual([1, 2, 3, 4, 5, 6]);
  expect(await readdir(join(folder.home, 'tensorboard', 'theirs'))).toHaveLength(1);
  expect((await readdir(join(stages.policy.dir, 'training'))).sort()).toEqual(['counts.json', 'node-0.log']);

  const tries = await folder.calls('python');
  expect(tries.map(({ resumed }) => resumed)).toEqual([0, 2, 6, 4]);
  expect(new Set(tries.map(({ env }) => `${env.WANDB_RUN_ID} ${env.WANDB_API_KEY}`)).size).toBe(1);
  const [{ rows, files, flags, env }] = tries;
  expect(env).toMatchObject({ WANDB_API_KEY: 'wandb-secret', DOCKER_HOST: expect.stringMatching(/^unix:/) });
  expect(flags).toMatchObject({ model_name_or_path: ['tmax/qwen3.5-start'], tool_parser_type: ['vllm_qwen3_xml'] });
  expect(rows).toMatchObject([
    { source: 'built', dataset: 'passthrough', env_config: { image: expect.stringMatching(/^sha256:/) } },
    { source: 'prebuilt', env_config: { env_name: flags.tools[0], image: BASE_IMAGE } },
  ]);
  expect(rows[0].messages[1].content).toMatch(/write 42.*COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT/s);
  expect(files[1]).toEqual([
    'environment',
    'environment/seeds',
    'environment/seeds/data.txt',
    'tests',
    'tests/test.sh',
  ]);
  expect((await execa('grep', ['-rl', 'wandb-secret', folder.home], { reject: false })).stdout).toBe('');
});

/** Takes pushes, and gives the names that were pushed. */
async function registry() {
  const pushed = [];
  const blobs = new Set();
  const server = createServer(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, `http://${host}`);
    const [, repo, kind, reference] = /^\/v2\/(.*)\/(blobs|manifests)\/(.*)/.exec(pathname) ?? [];
    const body = await buffer(request).catch(() => Buffer.alloc(0));
    const digest = searchParams.get('digest') ?? `sha256:${hash('sha256', body)}`;
    if (request.method === 'PUT') blobs.add(digest);
    if (request.method === 'PUT' && kind === 'manifests') pushed.push(`${host}/${repo}:${reference}`);
    const status = kind
      ? { HEAD: blobs.has(reference) ? 200 : 404, POST: 202, PATCH: 202, PUT: 201 }[request.method]
      : 200;
    const upload = { location: `/v2/${repo}/blobs/uploads/1`, range: `0-${Math.max(0, body.length - 1)}` };
    response.writeHead(status, { ...upload, 'content-length': 0, 'docker-content-digest': digest }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const host = `127.0.0.1:${server.address().port}`;
  onTestFinished(() => void server.close());
  return { host, pushed };
}

test('on several Beaker nodes, it gets pushed images, a Ray cluster and secrets by name', async () => {
  const [beaker, { host, pushed }] = [await beakerServer({ 'my-wandb': 'from-beaker' }), await registry()];
  const folder = await lab({ policy: { image_repository: `${host}/tasks`, setup: 'export SET_UP=$TMAX_NODE_RANK' } });
  const engine = await startDocker();
  onTestFinished(engine.stop);
  Object.assign(folder.env, beaker.env, { DOCKER_HOST: engine.address });
  const site = { workspace: 'org/lab', clusters: ['a'], image: 'gpu', weka: { lab: folder.root } };
  const gpus = {
    ...{ launcher: 'beaker', per_node: 8, learner: { nodes: 2, gpus: 8 }, sampler: { engine: 'vllm', replicas: 8 } },
    beaker: { ...site, secrets: { WANDB_API_KEY: 'my-wandb' } },
  };
  const { stderr, exitCode } = await folder.run('--set', `gpus=${JSON.stringify(gpus)}`, '--set', 'stages.branch=null');
  expect(exitCode, stderr).toBe(0);

  expect(beaker.experiments.map(({ jobs }) => jobs.length)).toEqual([2, 3]);
  await Promise.all(beaker.experiments.flatMap(({ jobs }) => jobs.map(({ exit }) => exit)));
  const launches = (await folder.calls('accelerate')).map(
    ({ flags }) => `${flags.machine_rank} ${flags.main_process_ip}`,
  );
  expect(launches.sort()).toEqual(['0 node-0', '1 node-0']);
  const rays = (await folder.calls('ray')).map(({ flags, env }) => `${env.SET_UP} ${Object.keys(flags)}`);
  expect(rays.sort()).toEqual(['0 head,port=8888', '1 address=node-0:8888,block', '2 address=node-0:8888,block']);
  const [{ rows, env }] = await folder.calls('python');
  expect(env).toMatchObject({ RAY_ADDRESS: 'node-0:8888', WANDB_API_KEY: 'from-beaker' });
  expect(pushed).toEqual([rows[0].env_config.image]);
});

const USE_LIBRARIES = `
import json, sys, datasets, huggingface_hub, rich, rich.panel, rich.table
rows = datasets.load_dataset(sys.argv[1], None, split="train", revision="main")
weights = open(huggingface_hub.snapshot_download("tmax/start") + "/model.safetensors").read()
print(json.dumps([rows[-1], len(rows), weights]), file=sys.stderr)

table = rich.table.Table("group", "values", show_header=False, box=None)
table.add_row("other", " | ".join(f"m{index}: 0.50" for index in range(100)) + " | training_step: 7 | lr: 1.00e-06")
table.add_row("loss", "total_avg: -0.25 | kl_avg: nan")
rich.print(rich.panel.Panel(table, title="Metrics", expand=False))
`;

test("the trainer's own libraries read what is written for it, and print what is read of it", async () => {
  const { root } = await project({ 'model/model.safetensors': 'base', 'model/config.json': '{}' });
  await writeModelCache(join(root, 'hub'), 'tmax/start', join(root, 'model'));
  await mkdir(join(root, 'dataset'));
  async function* conversations() {
    // More than the library reads at once, before the first tool call.
    for (let row = 0; row < 24; row++)
      yield { messages: [question, { role: 'assistant', content: 'a'.repeat(2 ** 19) }] };
    yield { messages: [question, { ...answer, tool_calls: [{ function: { name: 'bash', arguments: '{' } }] }] };
    yield { messages: [question, answer], tools: [{ type: 'function' }] };
  }
  await writeConversationDataset(conversations(), join(root, 'dataset'));

  const python = await pythonWith('datasets==4.5.0', 'huggingface-hub==1.8.0', 'pyarrow==23.0.0', 'rich==13.9.4');
  const { stderr } = await execa(python, ['-c', USE_LIBRARIES, join(root, 'dataset')], {
    env: {
      HF_HOME: root,
      HF_HUB_CACHE: join(root, 'hub'),
      HF_HUB_OFFLINE: '1',
      COLUMNS: '10000',
      PYTHONIOENCODING: 'utf-8',
    },
    stdout: { file: join(root, 'log') },
  });
  const tool_calls = [{ type: 'function', function: { name: 'bash', arguments: { command: 'ls' } } }];
  expect(JSON.parse(stderr.split('\n').at(-1))).toMatchObject([
    { messages: [question, { ...answer, tool_calls }], tools: '[{"type":"function"}]' },
    25,
    'base',
  ]);
  expect(await new Progress(join(root, 'log')).read()).toMatchObject([
    { step: 7, learning_rate: 1e-6, loss: -0.25, m99: 0.5 },
  ]);
});
