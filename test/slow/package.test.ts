import { cp, mkdir, readFile, symlink } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { execa } from 'execa';
import { beforeAll, expect, test } from 'vitest';
import which from 'which';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';
import { project, readJson, serve, tinyModel } from '../support/project.ts';

const HARNESS = `import type { Harness } from 'tmax-engine';
export default {
  open: (instruction) => [{ role: 'user', content: instruction }],
  async respond({ content }, terminal) {
    await terminal.run(content);
    return { kind: 'submit', messages: [] };
  },
} satisfies Harness;`;

const REWARD = `import type { Reward } from 'tmax-engine';
export default (({ member }) => 10 + member) satisfies Reward;`;

const made = { uses: 'generate', templates: './templates.yaml', count: 1 };

let folder;
/** The installed command, on a host that has only these programs, and whose cache has no Python. */
let installed;

beforeAll(async () => {
  // Packing builds, and that would take dist/ away from the other tests.
  const { root: checkout } = await project();
  // Python's caches are left out too: another test may be renaming a file in one.
  const skipped = /^(node_modules|dist|\.git|\.tmax|__pycache__|\.\w+_cache)$/;
  await cp('.', checkout, { recursive: true, filter: (path) => !skipped.test(basename(path)) });
  await symlink(resolve('node_modules'), join(checkout, 'node_modules'));
  const packed = (await execa('npm', ['pack', '--silent'], { cwd: checkout })).stdout.split('\n').at(-1);

  folder = await project({
    'package.json': '{}',
    'harness.ts': HARNESS,
    'reward.ts': REWARD,
    'templates.yaml': { families: { a: { instructions: ['Go.'], solution: ['touch a'], verifier: 'test -e a' } } },
  });
  const flags = ['--prefer-offline', '--no-audit', '--no-fund'];
  await execa('npm', ['install', ...flags, join(checkout, packed)], { cwd: folder.root });

  const bin = join(folder.root, 'bin');
  await mkdir(bin);
  await symlink(await temporalBinary(), join(bin, 'temporal'));
  for (const name of ['node', 'sh', 'bash', 'tr', 'sleep'])
    await symlink(name === 'node' ? process.execPath : await which(name), join(bin, name));
  const DOCKER_HOST = process.env.DOCKER_HOST || `unix://${(await connectDocker()).modem.socketPath}`;
  const env = { PATH: bin, HOME: folder.root, DOCKER_HOST, OMP_NUM_THREADS: '1' };
  installed = (args, more = {}) =>
    execa(join(folder.root, 'node_modules/.bin/tmax'), args, {
      ...{ cwd: folder.root, extendEnv: false, reject: false },
      env: { ...env, ...more },
    });
});

test("with no Python, the package generates and evaluates, with the user's harness and configuration", async () => {
  expect(await installed(['setup', '--no-learner'])).toMatchObject({ exitCode: 0 });
  await installed(['init', 'evaluate']);
  const [, schema] = /\$schema=(\.\/node_modules\/.*)/.exec(await readFile(join(folder.root, 'recipe.yaml'), 'utf8'));
  expect((await readJson(folder.root, schema)).title).toBe('A tmax recipe');

  const server = await serve(() => ({ content: 'touch a' }));
  const edits = { 'models.agent': server.model, 'stages.tasks': made, 'stages.scores.harness': './harness.ts' };
  const set = Object.entries(edits).flatMap(([path, value]) => ['--set', `${path}=${JSON.stringify(value)}`]);
  const run = () => installed(['run', 'recipe.yaml', '--json', ...set]);
  await folder.write({ 'temporal.config.ts': 'export const slots = { containers: 0 as number };' });
  expect((await run()).stderr).toContain('temporal.config.ts: slots.containers: must be');
  await folder.write({ 'temporal.config.ts': 'export const slots = { containers: 2 as number };' });
  const { stdout, stderr } = await run();
  expect(JSON.parse(stdout).stages?.scores.metrics.agent?.main, stderr).toMatchObject({ episodes: 5, mean_reward: 1 });
});

test("the learner in the package trains on the user's reward", async () => {
  const policy = {
    ...{ uses: 'rl', model: 'base', tasks: 'made', harness: './harness.ts', reward: './reward.ts' },
    ...{ steps: 1, group_size: 2, groups_per_step: 1, max_tokens: 4, async_steps: 0, precision: 'float32' },
  };
  await folder.write({ 'train.yaml': { name: 'train', models: { base: tinyModel() }, stages: { made, policy } } });
  const { stdout, stderr } = await installed(['run', 'train.yaml', '--json'], { TMAX_PYTHON: await learnerPython() });
  // The verifier gives every episode 0, so only the module can tell them apart.
  expect(JSON.parse(stdout).stages?.policy.metrics, stderr).toMatchObject({ steps_with_advantages: 1, episodes: 2 });
});
