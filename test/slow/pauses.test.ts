import { createWriteStream } from 'node:fs';
import { mkdir, rm, utimes } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { markOf } from '../../engine/sandbox/image-use.ts';
import { startDocker } from '../support/engines.ts';
import { fillDisk, fleet, logged, smallDisk, statusOf, turnstile } from '../support/fleet.ts';
import { commands } from '../support/model-server.mjs';
import { BASE_IMAGE, eventually, project, serve, solving, task } from '../support/project.ts';
import { registry } from '../support/registry.ts';

const cluster = await fleet();
afterAll(() => cluster[Symbol.asyncDispose]());

const holds = (worker) => worker.said.match(/"stage":"\w+","event":"hold","detail":"ENOSPC/g) ?? [];

test('a full disk pauses a stage at its start and at its end, and a change that is not recorded is reported', async () => {
  const gate = turnstile(commands());
  const server = await serve(gate.script);
  const folder = await project({
    ...task('a'),
    ...solving(server.model),
    'temporal.config.ts':
      'export default { host: { min_free_gb: 0 }, retry: { attempts: 1 }, outages: { longest_wait_s: 1 } };',
  });
  const disk = await smallDisk(folder.home, 8);
  onTestFinished(() => disk[Symbol.asyncDispose]());
  cluster.startWorker(folder, '--queue', 'containers');
  const running = folder.run();
  await eventually(async () => (await cluster.workflow('describe', 'test')).exitCode).toBe(0);
  let free = await fillDisk(folder.home);
  const worker = cluster.startWorker(folder, '--queue', 'workflows');
  await eventually(() => holds(worker)).toEqual([expect.stringContaining('mine')]);
  await free();
  await eventually(() => gate.waiting.length).toBe(1);

  const control = join((await statusOf(folder)).dir, 'control.json');
  await mkdir(control);
  await folder.tmax('concurrency', 'test', '2');
  await eventually(() => logged(folder, 'note', '')).toMatchObject([{ detail: expect.stringContaining('EISDIR') }]);
  await rm(control, { recursive: true });
  await folder.tmax('concurrency', 'test', '3');
  await eventually(() => logged(folder, 'control', '')).toMatchObject([{ concurrency: 3 }]);

  // The episode is stored before the disk fills, and the stage gathered after.
  worker.kill('SIGSTOP');
  gate.open();
  await eventually(() => logged(folder, 'item')).toHaveLength(1);
  free = await fillDisk(folder.home);
  worker.kill('SIGCONT');
  await eventually(() => holds(worker)[1]).toContain('solved');
  await free();
  expect((await running).status).toBe('done');
});

test('work outlives any number of workers while it gets further, and fails when it does not', async () => {
  const gate = turnstile(commands());
  const server = await serve(gate.script);
  const folder = await project({
    ...task('a'),
    ...solving(server.model, { attempts: 8 }, { sandbox: { concurrency: 1 } }),
    'temporal.config.ts': 'export default { retry: { attempts: 1 }, fan_out: { batch_s: 1000 } };',
  });
  cluster.startWorker(folder, '--queue', 'workflows');
  const running = folder.run();
  for (const episodes of [1, 1, 0]) {
    const worker = cluster.startWorker(folder, '--queue', 'containers');
    const asked = server.requests.length;
    await eventually(() => server.requests.length).toBe(asked + 1);
    if (episodes > 0) gate.release();
    await eventually(() => server.requests.length).toBe(asked + 1 + episodes);
    worker.kill();
    await worker;
  }
  cluster.startWorker(folder, '--queue', 'containers');
  expect((await running).stages.solved).toMatchObject({
    status: 'failed',
    error: expect.stringContaining('got no further'),
  });
  expect(await logged(folder, 'item')).toHaveLength(2);
});

test('a rate limit of the registry pauses a stage, and an image is evicted only if it can be pulled again', async () => {
  const { docker, address, stop } = await startDocker();
  onTestFinished(stop);
  const folder = await project();
  const container = await docker.createContainer({ Image: BASE_IMAGE, Cmd: ['true'] });
  await pipeline(await container.export(), createWriteStream(join(folder.root, 'layer.tar')));
  const { host, limit, dockerConfig } = await registry(join(folder.root, 'layer.tar'));
  const image = `${host}/task:1`;
  const pulled = (name) =>
    task(name, { files: { 'task.toml': `[environment]\ndocker_image = "${image}"\nallow_internet = false` } });
  await folder.write({
    ...Object.assign({}, ...[...'abcd'].map(pulled)),
    // This engine has no network to give it.
    ...task('online', { files: { 'task.toml': `[environment]\ndocker_image = "${image}"` } }),
    ...solving(null, { harness: 'nop' }, { max_outage_s: 600 }),
    'docker/config.json': dockerConfig,
  });
  Object.assign(folder.env, { DOCKER_HOST: address, DOCKER_CONFIG: join(folder.root, 'docker') });

  limit.isReached = true;
  const running = folder.run();
  await eventually(() => logged(folder, 'hold')).toMatchObject([{ detail: expect.stringContaining('rate limit') }]);
  limit.isReached = false;
  const { solved } = (await running).stages;
  expect(solved).toMatchObject({ status: 'incomplete', metrics: { episodes: 4, lost: 1 } });
  expect(solved.notes).toEqual([expect.stringContaining('online asks for the internet')]);

  await folder.write({ 'temporal.config.ts': 'export const host = { image_budget_gb: 0 };' });
  await utimes(markOf((await docker.getImage(image).inspect()).Id), 1000, 1000);
  const evicted = async () => JSON.parse((await folder.tmax('gc', '--json')).stdout).images;
  limit.isReached = true;
  expect(await evicted()).toEqual([]);
  limit.isReached = false;
  expect(await evicted()).toEqual([image]);
});
