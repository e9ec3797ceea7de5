import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { afterEach, expect, test, vi } from 'vitest';
import { launch } from '../../engine/launchers/launch.ts';
import { violations } from '../../engine/recipe/validate.ts';
import { Store } from '../../engine/store/store.ts';
import { Gpus } from '../../schemas/gpus.ts';
import { beakerServer } from '../support/beaker-server.ts';
import { eventually, project } from '../support/project.ts';
import { pythonWith } from '../support/python-tools.ts';

afterEach(() => vi.unstubAllEnvs());

async function cluster(site = {}) {
  const { root, home } = await project();
  const server = await beakerServer({ 'my-key': 'hunter2' });
  for (const [name, value] of Object.entries(server.env)) vi.stubEnv(name, value);
  const store = new Store(home);
  await store.open();
  const beaker = { workspace: 'org/lab', clusters: ['org/a'], image: 'beaker://me/gpu', weka: { lab: root }, ...site };
  const settings = { launcher: 'beaker', beaker };
  expect(violations(Gpus, settings)).toEqual([]);
  const start = (request = {}, signal = new AbortController().signal) =>
    launch(
      { name: 'policy', nodes: 1, gpus_per_node: 8, mounts: [], secrets: {}, ...request },
      { settings, store, signal },
    );
  return { server, start, root };
}

const states = ({ experiments }) =>
  experiments.map(({ jobs }) => jobs.map(({ status }) => status.canceledFor ?? 'live'));

/** The second major version writes today's specs, and the first is the last to read experiments through REST. */
const REWRITE_SPEC = `
import beaker, json, sys
print(json.dumps(beaker.BeakerExperimentSpec.from_json(json.loads(sys.argv[1])).to_json()))
`;
const USE_SERVER = `
import beaker, sys
client = beaker.Beaker(beaker.Config.from_env(default_org=None), check_for_upgrades=False)
experiment = client.experiment.rename(client.experiment.get(sys.argv[1]), "renamed")
client.experiment.stop(experiment)
print(*[job.status.current for job in experiment.jobs])
`;

test('a second try attaches to the replicas of the first, and cancelling frees them', async () => {
  const { server, start, root } = await cluster({ secrets: { KEY: 'my-key' }, subcontainers: true, budget: 'org/b' });
  const request = { nodes: 2, secrets: { KEY: "the worker's own value" } };
  const processes = [0, 1].map((node) => ({
    ...{ name: 'p', node, log: join(root, `${node}.log`) },
    command: ['bash', '-c', 'echo "$TMAX_NODE_RANK $KEY"; sleep 600'],
  }));
  const logs = () => Promise.all(processes.map(({ log }) => readFile(log, 'utf8').catch(() => '')));

  const shutdown = new AbortController();
  const first = await start(request, shutdown.signal);
  expect(first.hosts).toEqual(['node-0', 'node-1']);
  await first.run(processes);
  await eventually(logs).toEqual(['0 hunter2\n', '1 hunter2\n']);
  shutdown.abort(new Error('WORKER_SHUTDOWN'));
  await first[Symbol.asyncDispose]();

  const cancel = new AbortController();
  const second = await start(request, cancel.signal);
  await second.run(processes);
  expect(states(server)).toEqual([['live', 'live']]);
  cancel.abort(new Error('CANCELLED'));
  await second[Symbol.asyncDispose]();
  await Promise.all(server.experiments[0].jobs.map(({ exit }) => exit));
  expect(states(server)).toEqual([['stopped by me', 'stopped by me']]);
  expect(await logs()).toEqual(['0 hunter2\n', '1 hunter2\n']);

  const { spec } = server.experiments[0];
  expect(JSON.stringify(spec)).not.toContain('own value');
  expect(spec.tasks).toMatchObject([{ replicas: 2, image: { beaker: 'me/gpu' }, resources: { gpuCount: 8 } }]);
  // The client drops any key that it does not know.
  const { stdout } = await execa(await pythonWith('beaker-py==2.8.1'), ['-c', REWRITE_SPEC, JSON.stringify(spec)]);
  expect(JSON.parse(stdout)).toEqual(spec);
});

test('a preempted job ends the try, and the next try submits another', async () => {
  const { server, start } = await cluster();
  {
    await using job = await start();
    await server.preempt(server.experiments[0]);
    if (!job.signal.aborted) await once(job.signal, 'abort');
    expect(job.signal.reason).toMatchObject({ name: 'Error', message: expect.stringContaining('preempted') });
  }
  await using _ = await start();
  expect(states(server)).toEqual([['preempted by a job of higher priority'], ['live']]);
});

test("a submission whose reply was lost is found again, by us and by Beaker's own client", async () => {
  const { server, start, root } = await cluster();
  server.faults.push([409, { message: 'a retryable database conflict occurred' }], 'drop');
  await expect(start()).rejects.toMatchObject({ name: 'Error' });
  await using _ = await start();
  expect(states(server)).toEqual([['live']]);

  const python = await pythonWith('beaker-py==1.38.1');
  const { stdout } = await execa(python, ['-c', USE_SERVER, server.experiments[0].name], { env: { HOME: root } });
  expect([stdout, server.experiments[0].name, states(server)]).toEqual(['running', 'renamed', [['stopped by me']]]);
});

test.for([
  [{ weka: {} }, {}, 'would not see'],
  [{}, { secrets: { KEY: 'value' } }, 'gpus.beaker.secrets'],
  [{ secrets: { KEY: 'misspelt' } }, {}, 'misspelt'],
  [{ workspace: 'org/other' }, {}, 'org/other: 404'],
])('a job that could never work fails for good: %j', async ([site, request, message]) => {
  const { server, start } = await cluster(site);
  await expect(start(request)).rejects.toMatchObject({ name: 'FatalError', message: expect.stringContaining(message) });
  expect(server.experiments).toEqual([]);
});

test('the launcher needs its settings', () => {
  expect(violations(Gpus, { launcher: 'beaker' })).toMatchObject([{ path: ['beaker'] }]);
});
