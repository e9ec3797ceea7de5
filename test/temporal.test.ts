import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from 'vitest';
import { fleet } from './support/fleet.ts';
import { commands } from './support/model-server.mjs';
import { BASE_IMAGE, eventually, project, serve, solving, task } from './support/project.ts';

const cluster = await fleet();
const { temporal, start, resultOf, startWorker } = cluster;
afterAll(() => cluster[Symbol.asyncDispose]());

test('temporal workflow start runs a recipe on workers, within its bound, across continue-as-new', async () => {
  let [open, mostOpen] = [0, 0];
  const server = await serve(async (request) => {
    mostOpen = Math.max(mostOpen, ++open);
    await sleep(300);
    open--;
    return commands()(request);
  });
  const folder = await project({ ...task('a'), ...solving(server.model, {}, { sandbox: { concurrency: 3 } }) });
  startWorker(folder, '--queue', 'workflows');
  startWorker(folder, '--queue', 'containers');
  const recipe = join(folder.root, 'recipe.yaml');

  expect((await start('plain', { recipe, set: ['stages.solved.attempts=20'], history_limit: 1 })).exitCode).toBe(0);
  const { result } = await resultOf('plain');
  expect(result).toMatchObject({ status: 'done', stages: { solved: { metrics: { episodes: 20 } } } });
  expect([server.requests.length, mostOpen <= 3]).toEqual([20, true]);
  const { stdout } = await temporal('workflow', 'list', '--query', 'WorkflowId = "plain/solved/0.0"');
  expect(stdout).toContain('ContinuedAsNew');

  expect((await folder.run('--set', 'stages.solved.attempts=20')).stages.solved).toMatchObject({
    reused: true,
    dir: result.stages.solved.dir,
  });

  await start('faulty', { recipe, set: { 'stages.solved.atempts': 2 } });
  expect(JSON.stringify(await resultOf('faulty'))).toContain('stages.solved.atempts: unknown key');
});

test('another worker takes over from one that is killed, and tmax run attaches to the open run', async () => {
  let isHeld = true;
  const server = await serve((request) =>
    isHeld && request.task.startsWith('b') ? new Promise(() => {}) : commands()(request),
  );
  const folder = await project({ ...task('a'), ...task('b'), ...solving(server.model) });
  const worker = startWorker(folder);
  const first = folder.tmax('run', 'recipe.yaml');
  await eventually(async () =>
    (await folder.events()).some(({ stage, event }) => stage === 'solved' && event === 'item'),
  ).toBe(true);
  await eventually(() => server.requests.length).toBe(2);
  for (const process of [worker, first]) process.kill('SIGKILL');
  await eventually(folder.containers).toEqual([]);

  isHeld = false;
  startWorker(folder);
  expect(await folder.run()).toMatchObject({ status: 'done', stderr: expect.stringContaining('attaching') });
  expect(server.requests.map(({ task }) => task[0]).sort()).toEqual(['a', 'b', 'b']);
});

test('independent stages run side by side, and Ctrl-C cancels them and leaves nothing behind', async () => {
  const server = await serve(commands('sleep 1000'));
  const files = solving(server.model, {}, { sandbox: { network: 'none' } });
  files['recipe.yaml'].stages.other = { ...files['recipe.yaml'].stages.solved, temperature: 0 };
  const building = { 'task.toml': '', 'environment/Dockerfile': `FROM ${BASE_IMAGE}\nRUN sleep 1000` };
  const folder = await project({ ...task('a'), ...task('unbuilt', { files: building }), ...files });
  const running = folder.tmax('run', 'recipe.yaml', '--json');
  await eventually(() => server.requests.length).toBe(2);
  running.kill('SIGINT');
  const { exitCode, stdout } = await running;
  expect(exitCode).toBe(1);
  const cancelled = { status: 'cancelled' };
  expect(JSON.parse(stdout)).toMatchObject({
    ...cancelled,
    stages: { mine: { status: 'done' }, solved: cancelled, other: cancelled },
  });
  expect(await folder.containers()).toEqual([]);
  expect((await folder.plan()).solved).toMatchObject({ pending: 2, causes: [{ kind: 'unfinished' }] });
});
