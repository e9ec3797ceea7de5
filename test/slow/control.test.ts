import { afterAll, expect, test } from 'vitest';
import { fleet, logged, statusOf, turnstile } from '../support/fleet.ts';
import { commands } from '../support/model-server.mjs';
import { eventually, project, serve, solving, task } from '../support/project.ts';

const cluster = await fleet();
afterAll(() => cluster[Symbol.asyncDispose]());

const tasks = (names) => Object.assign({}, ...[...names].map((name) => task(name)));

test('a live run is paused, widened, resumed and cancelled, from tmax and from temporal', async () => {
  const gate = turnstile(commands());
  const server = await serve(gate.script);
  const folder = await project({
    ...task('a'),
    ...solving(server.model, { attempts: 4 }, { sandbox: { concurrency: 1 } }),
  });
  cluster.startWorker(folder);
  const running = folder.run();
  await eventually(() => gate.waiting.length).toBe(1);

  expect((await folder.tmax('pause', 'test')).exitCode).toBe(0);
  await eventually(() => logged(folder, 'control', '')).toMatchObject([{ paused: true }]);
  gate.release();
  await eventually(() => logged(folder, 'item')).toHaveLength(1);
  const heartbeat = async () => {
    const { pendingActivities } = JSON.parse((await cluster.workflow('describe', 'test', '--output', 'json')).stdout);
    return pendingActivities[0].heartbeatDetails[0];
  };
  const paused = { paused: true, stages: { solved: { status: 'paused', done: 1, total: 4 } } };
  await eventually(heartbeat).toMatchObject(paused);
  expect(await statusOf(folder)).toMatchObject({ status: 'paused', ...paused });

  expect(await folder.tmax('concurrency', 'test', '0')).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('a whole number from 1'),
  });
  expect((await cluster.workflow('update execute', 'test', '--name', 'concurrency', '--input', '2')).exitCode).toBe(0);
  const { stdout } = await cluster.workflow('query', 'test', '--type', 'status', '--output', 'json');
  expect(JSON.parse(stdout).queryResult).toMatchObject([{ paused: true, concurrency: 2 }]);
  expect(server.requests).toHaveLength(1);
  await cluster.workflow('signal', 'test', '--name', 'resume');
  await eventually(() => gate.waiting.length).toBe(2);

  expect((await folder.tmax('cancel', 'test')).exitCode).toBe(0);
  expect(await folder.containers()).toEqual([]);
  expect(await running).toMatchObject({ status: 'cancelled', exitCode: 1 });
  expect((await folder.tmax('status')).stdout).toMatch(/test: cancelled, concurrency 2.*1\/4 episodes/s);
  expect((await folder.tmax('pause', 'test')).stderr).toContain('test is not running');
});

test('a bad key and an outage pause a stage with the reason, and it goes on by itself', async () => {
  let failure = { status: 401, error: 'unknown key' };
  const server = await serve((request) => failure ?? commands()(request));
  const model = { ...server.model, max_retries: 0 };
  const folder = await project({ ...tasks('abcde'), ...solving(model, {}, { sandbox: { concurrency: 2 } }) });
  cluster.startWorker(folder);
  const running = folder.run();
  await eventually(() => logged(folder, 'hold')).toHaveLength(1);
  expect((await statusOf(folder)).stages.solved).toMatchObject({
    status: 'paused',
    reason: expect.stringContaining('401 unknown key'),
    lost: 0,
  });
  failure = undefined;
  expect(await running).toMatchObject({ status: 'done', stderr: expect.stringContaining('paused until this is over') });

  failure = { status: 503, error: 'overloaded' };
  const again = folder.run('--set', 'stages.solved.attempts=2');
  await eventually(() => logged(folder, 'hold')).toHaveLength(3);
  expect((await logged(folder, 'hold'))[2].detail).toContain('503 overloaded');
  failure = undefined;
  expect((await again).stages.solved).toMatchObject({ status: 'done', metrics: { episodes: 10, lost: 0 } });
});

test('an edited recipe needs --replace while a worker lives, and resumes with the history gone', async () => {
  const gate = turnstile(commands());
  const server = await serve(gate.script);
  const folder = await project({
    ...task('a'),
    ...solving(server.model, { attempts: 2 }, { sandbox: { concurrency: 1 } }),
  });
  const worker = cluster.startWorker(folder);
  const first = folder.run();
  await eventually(() => gate.waiting.length).toBe(1);
  gate.release();
  await eventually(() => server.requests.length).toBe(2);

  const attempts = (count) => ['--set', `stages.solved.attempts=${count}`];
  expect((await folder.run(...attempts(3))).error).toContain('--replace');
  const second = folder.run(...attempts(3), '--replace');
  expect((await first).status).toBe('cancelled');
  await eventually(() => server.requests.length).toBe(3);

  worker.kill('SIGKILL');
  const third = folder.run(...attempts(4));
  expect((await second).error).toContain('Replaced by tmax run');
  gate.open();
  cluster.startWorker(folder);
  expect(await third).toMatchObject({ status: 'done', stderr: expect.stringContaining('No worker answers') });
  expect(await logged(folder, 'item')).toHaveLength(4);

  await cluster.workflow('delete', 'test');
  await eventually(async () => (await cluster.workflow('describe', 'test')).stdout).not.toContain('COMPLETED');
  expect((await folder.run(...attempts(5))).stages.solved.metrics.episodes).toBe(5);
  expect(await logged(folder, 'item')).toHaveLength(5);
});

test('two runs share a stage, and a second command attaches to a local run', async () => {
  const gate = turnstile(commands());
  const server = await serve(gate.script);
  const folder = await project({ ...task('a'), ...solving(server.model) });
  const runs = [folder.run(), folder.run('--set', 'name=other')];
  await eventually(() => gate.waiting.length).toBe(2);
  const attached = folder.tmax('run', 'recipe.yaml');
  let said = '';
  attached.stderr.on('data', (chunk) => {
    said += chunk;
  });
  await eventually(() => said).toContain('attaching');
  expect((await statusOf(folder, 'other')).status).toBe('running');
  gate.open();
  const [one, other] = await Promise.all(runs);
  expect(one.stages.solved).toMatchObject({ status: 'done', metrics: { episodes: 1 } });
  expect(other.stages.solved).toEqual(one.stages.solved);
  expect([(await attached).exitCode, server.requests.length]).toEqual([0, 2]);
});
