import { hash, randomBytes } from 'node:crypto';
import { Readable } from 'node:stream';
import { afterAll, afterEach, expect, onTestFinished, test } from 'vitest';
import { backends } from '../../engine/sandbox/backends.ts';
import { runScript } from '../../engine/sandbox/script.ts';
import { Store } from '../../engine/store/store.ts';
import { API_KEY, daytonaServer } from '../support/daytona-server.ts';
import { BASE_IMAGE, CHECK_ANSWER, project, solving, task } from '../support/project.ts';
import { sandboxContract } from '../support/sandbox-contract.ts';

const server = await daytonaServer();
Object.assign(process.env, { DAYTONA_API_URL: `${server.url}/api`, DAYTONA_API_KEY: API_KEY });
const backend = await backends.daytona(new Store((await project()).home));

afterEach(() => {
  server.fault = () => {};
});
afterAll(async () => {
  const left = [...server.sandboxes.keys()];
  await server.close();
  expect(left).toEqual([]);
});

async function open(environment = {}, steps = []) {
  const defaults = { image: { name: BASE_IMAGE }, build_timeout_s: 600, network: false, env: {} };
  const settings = { network: 'task', build_network: 'none', memory_mb: 128, storage_mb: 1024 };
  const sandbox = await backend.open({ name: 'mine', environment: { ...defaults, ...environment }, steps }, settings);
  onTestFinished(() => sandbox.close());
  return (script, options) => runScript(sandbox, script, { timeout_s: 120, ...options });
}

const solvedBy = (harness, tasks, attempts = 1) =>
  project({
    ...tasks,
    ...solving(undefined, { harness, attempts }, { sandbox: { backend: 'daytona', concurrency: 2 } }),
  });

sandboxContract(backend, {}, { least_memory_mb: 1024, limits_processes: false, orders_streams: false });

test('tmax run builds a Dockerfile once, and grades it as its own user with what it asks for', async () => {
  const before = server.created.length;
  const files = {
    'task.toml': '[environment]\ncpus = 2\nmemory_mb = 1500\nallow_internet = false',
    'environment/Dockerfile':
      'FROM debian:12-slim\nRUN useradd agent && install -do agent /app\nADD part /part\nWORKDIR /app\nUSER agent',
    'environment/part': '42',
    'solution/solve.sh': '#!/bin/bash\ncat /part >answer\n',
  };
  const test = `[[ $(stat -c %U answer) == agent ]] && ${CHECK_ANSWER}`;
  const { stages, stderr } = await (await solvedBy('oracle', task('built', { files, test }), 2)).run();
  expect(stages.solved.metrics, stderr).toMatchObject({ episodes: 2, mean_reward: 1 });
  // The intervals are what removes the sandboxes of a worker that is killed.
  const sandbox = { networkBlockAll: true, autoStopInterval: 5, autoDeleteInterval: 5 };
  expect(server.created.slice(before)).toMatchObject([{ cpu: 2, memory: 2, disk: 10 }, sandbox, sandbox]);
});

test('a build that fails is lost with its reason, and a bad key fails the run', async () => {
  const files = { 'task.toml': '', 'environment/Dockerfile': 'FROM debian:12-slim\nRUN echo out of $((6 * 7)); false' };
  const folder = await solvedBy('nop', task('broken', { files }));
  const [{ outcome }] = await folder.episodes((await folder.run()).stages.solved);
  expect(outcome).toMatchObject({ kind: 'lost', cause: 'image', detail: expect.stringContaining('out of 42') });

  folder.env.DAYTONA_API_KEY = 'wrong';
  const { exitCode, stdout } = await folder.tmax('run', 'recipe.yaml');
  expect([exitCode, stdout]).toEqual([1, expect.stringContaining('Daytona refuses DAYTONA_API_KEY')]);
});

test('a task that it cannot run is lost with its reason, and a stage with no other task fails at once', async () => {
  const before = server.created.length;
  const sealed = task('y', { toml: '[metadata]\nsealed_verifier = true\n[agent]\nuser = "agent"' });
  const composed = task('z', { files: { 'environment/docker-compose.yaml': 'services: { main: {} }' } });
  const folder = await solvedBy('nop', { ...sealed, ...composed });
  const { exitCode, stdout } = await folder.tmax('run', 'recipe.yaml');
  expect(stdout).toMatch(/task y needs a verifier.*task z uses Compose/s);
  expect([exitCode, server.created.length]).toEqual([1, before]);

  await folder.write(task('a'));
  const { solved } = (await folder.run()).stages;
  expect((await folder.episodes(solved)).map(({ outcome }) => outcome)).toMatchObject([
    { kind: 'graded' },
    { kind: 'lost', cause: 'task', detail: expect.stringContaining('task y needs a verifier') },
    { kind: 'lost', cause: 'task', detail: expect.stringContaining('task z uses Compose') },
  ]);
});

test('input of any size arrives whole, through a rate limit', async () => {
  const run = await open();
  const sent = randomBytes(2_000_000);
  let requests = 0;
  server.fault = () => {
    if (++requests % 3 === 0) throw server.refusal(429, 'Too many requests');
  };
  const { output } = await run('sha256sum', { stdin: Readable.from([sent]) });
  expect(output).toBe(`${hash('sha256', sent)}  -\n`);
});

test('a sandbox that stops by itself has died', async () => {
  const run = await open();
  await expect(run('kill -USR1 1; sleep 100')).rejects.toMatchObject({ name: 'SandboxDied' });
});

test.each([
  ['its commands fail', (route) => route.includes('toolbox')],
  ['nothing answers', () => true],
])('it is an outage when %s', async (_, isDown) => {
  const run = await open();
  server.fault = (route) => {
    if (isDown(route)) throw server.refusal(502, 'Bad gateway');
  };
  await expect(run('true')).rejects.toMatchObject({ name: 'Outage', source: 'sandbox' });
});

test.each([
  ['Compose', { compose: {} }, []],
  ['sealed_verifier', {}, [{ verifier: { sealed: true } }]],
  ['sandbox.build_network', { image: { context: 'digest' } }, []],
])('%s is refused by name', async (feature, environment, steps) => {
  const refusal = { name: 'Outage', source: 'task', message: expect.stringContaining(feature) };
  await expect(open(environment, steps)).rejects.toMatchObject(refusal);
});
