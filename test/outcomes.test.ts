import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, inject, onTestFinished, test } from 'vitest';
import { connectDocker } from '../engine/hosts/docker-engine.ts';
import { commands } from './support/model-server.mjs';
import { BASE_IMAGE, byTask, CHECK_ANSWER, eventually, project, serve, solving, task } from './support/project.ts';

const SOLVE = 'echo 42 >/app/answer';
const ungraded = (cause) => ({ outcome: { kind: 'ungraded', cause } });
const lost = (cause, detail) => ({ outcome: { kind: 'lost', cause, detail: expect.stringContaining(detail) } });

test('what an agent may have caused scores 0, with its cause', async () => {
  const actions = {
    planted:
      'echo 1 >/logs/verifier/reward.txt; echo \'{"reward":1}\' >/logs/verifier/reward.json; mkdir /tests; touch /tests/pass',
    vandal: 'rm /usr/bin/tar',
    runnerless: 'rm /usr/local/bin/pytest',
  };
  const server = await serve((request) => commands(actions[request.task.split(':')[0]] ?? 'true')(request));
  const folder = await project({
    ...task('planted', { test: `[[ -e /tests/pass ]] && echo 42 >/app/answer; ${CHECK_ANSWER}` }),
    ...task('silent', { test: 'set -e; /app/missing.sh; echo 1 >/logs/verifier/reward.txt' }),
    ...task('nan', { test: 'echo nan >/logs/verifier/reward.txt' }),
    ...task('slow', { toml: '[verifier]\ntimeout_sec = 2', test: 'echo 1 >/logs/verifier/reward.txt; sleep 100' }),
    ...task('vandal'),
    ...task('runnerless', {
      environment: 'workdir = "/usr/local/bin"',
      test: 'chmod -f +x pytest; pytest; echo 0 >/logs/verifier/reward.txt',
      files: { 'environment/pytest': 'echo 1 failed' },
    }),
    ...solving(server.model),
  });
  const { exitCode, stages } = await folder.run();
  expect(byTask(await folder.episodes(stages.solved))).toMatchObject({
    planted: { outcome: { kind: 'graded', reward: 0 } },
    silent: ungraded('no_reward'),
    nan: ungraded('bad_reward'),
    slow: ungraded('verifier_timeout'),
    vandal: ungraded('verifier_not_started'),
    runnerless: ungraded('verifier_not_started'),
  });
  expect(stages.solved.metrics).toMatchObject({ episodes: 6, mean_reward: 0, ungraded: 5, lost: 0 });
  expect(exitCode).toBe(0);
});

test('a container that dies on a healthy engine is ungraded, and is not replaced', async () => {
  const server = await serve(async (request) => {
    if (request.turn === 1) await (await connectDocker()).getContainer((await folder.containers())[0].Id).kill();
    return commands(SOLVE, 'true')(request);
  });
  const folder = await project({ ...task('a'), ...solving(server.model) });
  expect(await folder.episodes((await folder.run()).stages.solved)).toMatchObject([
    { ...ungraded('sandbox_died'), steps: 2 },
  ]);
});

test('what failed outside the sandbox is lost, left out, and made up for by the next run', async () => {
  let isDown = true;
  let throttled = 0;
  const server = await serve((request) => {
    if (isDown && request.task.startsWith('down') && request.turn === 1) return { status: 503, error: 'overloaded' };
    if (request.task.startsWith('busy') && throttled++ === 0)
      return { status: 429, error: 'later', headers: { 'retry-after': '0.1' } };
    return commands(SOLVE)(request);
  });
  const folder = await project({
    ...task('busy'),
    ...task('down'),
    ...task('offline', { test: 'uvx pytest; echo 0 >/logs/verifier/reward.txt' }),
    ...task('stranger', { toml: '[agent]\nuser = "nobody-here"' }),
    ...task('unbuilt', {
      files: { 'task.toml': '', 'environment/Dockerfile': `FROM ${BASE_IMAGE}\nRUN echo no compiler; false` },
    }),
    ...solving({ ...server.model, max_retries: 1 }, {}, { sandbox: { network: 'none' } }),
  });
  const first = await folder.run();
  expect(byTask(await folder.episodes(first.stages.solved))).toMatchObject({
    busy: { outcome: { reward: 1 }, steps: 2 },
    down: lost('model', '503 overloaded'),
    offline: lost('verifier', 'uvx: command not found'),
    stranger: lost('sandbox', 'nobody-here'),
    unbuilt: lost('image', 'no compiler'),
  });
  expect(first).toMatchObject({
    exitCode: 1,
    status: 'incomplete',
    stages: { solved: { metrics: { episodes: 1, mean_reward: 1, lost: 4 } } },
  });

  isDown = false;
  server.requests.length = 0;
  expect((await folder.run()).stages.solved.metrics).toMatchObject({ episodes: 2, mean_reward: 1, lost: 3 });
  expect(server.requests.filter(({ task }) => task.startsWith('busy'))).toEqual([]);
});

/** A socket in front of the engine, so that a test can break or hold the traffic. */
async function engineRelay() {
  const { socketPath, host, port } = (await connectDocker()).modem;
  const links = new Set();
  const relay = createServer({ allowHalfOpen: true }, (client) => {
    const engine = connect({ path: socketPath, host, port, allowHalfOpen: true });
    for (const socket of [client, engine]) links.add(socket.on('error', () => {}));
    client.pipe(engine).pipe(client);
  });
  const path = join(inject('scratch'), `${randomUUID().slice(0, 8)}.sock`);
  await once(relay.listen(path), 'listening');
  onTestFinished(() => void relay.close());
  return { path, links };
}

test('an engine that drops out mid-episode costs a new try, never a reward', async () => {
  const { path, links } = await engineRelay();
  let drops = 0;
  const server = await serve((request) => {
    if (request.turn === 1 && drops++ === 0) for (const socket of links) socket.destroy();
    return commands(SOLVE, 'true')(request);
  });
  const folder = await project({ ...task('a'), ...solving(server.model) });
  folder.env.DOCKER_HOST = `unix://${path}`;
  expect((await folder.run()).stages.solved.metrics).toMatchObject({
    episodes: 1,
    mean_reward: 1,
    ungraded: 0,
    lost: 0,
  });
  expect(server.requests.filter(({ turn }) => turn === 0)).toHaveLength(2);
});

test('an engine that stalls past the verifier’s limit does not time the verifier out', async () => {
  const { path, links } = await engineRelay();
  const folder = await project({
    ...task('a', { toml: '[verifier]\ntimeout_sec = 6', test: `sleep 3; ${CHECK_ANSWER}` }),
    ...solving(null, { harness: 'oracle' }),
  });
  folder.env.DOCKER_HOST = `unix://${path}`;
  const running = folder.run();
  const docker = await connectDocker();
  const processes = async () => JSON.stringify(await docker.getContainer((await folder.containers())[0].Id).top());
  await eventually(processes).toContain('sleep 3');
  const hold = setInterval(() => {
    for (const socket of links) socket.pause();
  }, 1);
  await sleep(8000);
  clearInterval(hold);
  for (const socket of links) socket.resume();
  expect((await running).stages.solved.metrics).toMatchObject({ mean_reward: 1, ungraded: 0 });
});
