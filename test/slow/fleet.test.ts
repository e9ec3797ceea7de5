import { once } from 'node:events';
import { readdir, readFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import getPort from 'get-port';
import { afterAll, expect, inject, onTestFinished, test } from 'vitest';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { fleet, logged, turnstile } from '../support/fleet.ts';
import { commands } from '../support/model-server.mjs';
import { eventually, project, serve, solving, task } from '../support/project.ts';
import { secureProxy } from '../support/secure-proxy.ts';

const cluster = await fleet();
afterAll(() => cluster[Symbol.asyncDispose]());

const lines = (worker) => worker.said.split('\n').flatMap((line) => (line.endsWith('}') ? JSON.parse(line) : []));

test('a fleet runs over TLS in its own namespace, with its own slots, logs and metrics, and leaks no key', async () => {
  const gate = turnstile(commands('env'));
  const server = await serve(gate.script);
  const folder = await project({
    ...task('a'),
    ...solving({ ...server.model, api_key_env: 'AGENT_KEY' }, { attempts: 2 }),
    'temporal.config.ts': 'const one: number = 1; export const slots = { containers: one };',
  });
  await cluster.temporal('operator', 'namespace', 'create', '--namespace', 'lab');
  const proxy = await secureProxy(folder.root, cluster.address, 'planted-temporal-key');
  onTestFinished(proxy.close);
  Object.assign(folder.env, proxy.env, { TEMPORAL_NAMESPACE: 'lab', AGENT_KEY: 'planted-model-key' });
  const port = await getPort();
  const worker = cluster.startWorker(folder, '--metrics', String(port));
  const running = folder.run();
  await eventually(() => gate.waiting.length).toBe(1);

  const stranger = await project();
  Object.assign(stranger.env, folder.env, { TMAX_HOME: stranger.home });
  expect(await stranger.tmax('worker')).toMatchObject({
    exitCode: 1,
    stderr: expect.stringContaining('The open run test and its workers use another store'),
  });
  stranger.env.TEMPORAL_API_KEY = 'wrong';
  expect((await stranger.tmax('status', 'test')).stderr).toContain('bad key');
  expect(server.requests).toHaveLength(1);

  gate.open();
  const result = await running;
  expect(result.status).toBe('done');
  expect(lines(worker).filter(({ episode }) => episode)).toMatchObject(
    Array(2).fill({ run: 'test', stage: 'solved', task: 'a', event: 'item' }),
  );
  const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
  expect(metrics).toMatch(/^tmax_events_total\{event="item",run="test",.*stage="solved".*\} 2$/m);
  expect(metrics).toMatch(/^tmax_host_fit.* 1$/m);
  expect(metrics).toContain('temporal_activity_execution_latency');

  const histories = ['test', 'test/solved', 'test/solved/0.0'].map(
    async (id) => (await cluster.workflow('show', id, '--namespace', 'lab', '--detailed')).stdout,
  );
  const files = (await readdir(folder.home, { recursive: true, withFileTypes: true }))
    .filter((file) => file.isFile())
    .map((file) => readFile(join(file.parentPath, file.name), 'utf8'));
  const everything = [
    worker.said,
    JSON.stringify(result),
    metrics,
    ...(await Promise.all([...histories, ...files])),
  ].join();
  // The stage's input is in history, and the sandbox's variables are in a transcript.
  for (const seen of ['stride', 'HOSTNAME=']) expect(everything).toContain(seen);
  expect(everything).not.toContain('planted');
});

test('a worker takes no work while its engine is down or its disk is nearly full', async () => {
  const folder = await project({
    ...task('a'),
    ...solving(null, { harness: 'oracle' }),
    'full.ts': 'export const host = { min_free_gb: 1e9 };',
    'quick.ts': 'export default { host: { check_s: 0.2 } };',
    'faulty.ts': "export const slots = { container: 1, gpus: 0 }; export const queues = { gpus: 'mine' };",
  });
  const { exitCode, stderr } = await folder.tmax('worker', '--config', 'faulty.ts');
  expect([exitCode, ...stderr.split('\n')]).toEqual([
    2,
    'faulty.ts: queues.gpus: is fixed; keep fleets apart with namespaces',
    'faulty.ts: slots.container: unknown key; did you mean "containers"?',
    'faulty.ts: slots.gpus: must be a whole number from 1 to 1e6',
  ]);

  const full = cluster.startWorker(folder, '--config', 'full.ts');
  const socket = join(inject('scratch'), 'fleet.sock');
  folder.env.DOCKER_HOST = `unix://${socket}`;
  const engineless = cluster.startWorker(folder, '--config', 'quick.ts', '--queue', 'containers');
  const running = folder.run();
  await eventually(() => logged(folder, 'start')).toHaveLength(1);
  await eventually(() => full.said).toMatch(/Taking no sandbox or GPU work. The disk of .* has under/);
  await eventually(() => engineless.said).toMatch(/Taking no sandbox or GPU work. .*does not answer/);
  const { stdout } = await cluster.workflow('describe', 'test/solved/0.0', '--output', 'json');
  expect(JSON.parse(stdout).pendingActivities).toMatchObject([{ state: 'PENDING_ACTIVITY_STATE_SCHEDULED' }]);

  const { socketPath, host, port } = (await connectDocker()).modem;
  const relay = createServer({ allowHalfOpen: true }, (client) => {
    const engine = connect({ path: socketPath, host, port, allowHalfOpen: true }).on('error', () => {});
    client
      .on('error', () => {})
      .pipe(engine)
      .pipe(client);
  });
  await once(relay.listen(socket), 'listening');
  onTestFinished(() => void relay.close());
  expect((await running).stages.solved.metrics).toMatchObject({ mean_reward: 1, lost: 0 });
  await eventually(() => engineless.said).toContain('"event":"item","task":"a"');
});
