// If a change is meant to fail these, `npm run fixtures` writes what they read again.
import { readFile } from 'node:fs/promises';
import { gunzipSync } from 'node:zlib';
import { DefaultLogger, Runtime, Worker } from '@temporalio/worker';
import { extract } from 'tar';
import { expect, test } from 'vitest';
import { project } from './support/project.ts';

test('the workflows replay saved histories, so an upgrade breaks no run in flight', async () => {
  Runtime.install({ logger: new DefaultLogger('ERROR'), telemetryOptions: { logging: { filter: { core: 'ERROR' } } } });
  const text = String(gunzipSync(await readFile('test/fixtures/histories.json.gz')));
  for (const kind of ['CONTINUED_AS_NEW', 'EXECUTION_CANCELED', 'EXECUTION_FAILED', 'TIMER_FIRED', 'UPDATE_ACCEPTED'])
    expect(text).toContain(kind);

  // A history whose first activity is another one shows that the replay can fail.
  const histories = JSON.parse(text);
  const { history } = histories.find(({ workflowId }) => workflowId === 'fixture');
  histories.push({ workflowId: 'altered', history: JSON.parse(JSON.stringify(history).replace('openRun', 'other')) });
  const workflowBundle = { codePath: 'dist/workflow-bundle.js' };
  const failed = [];
  for await (const { workflowId, error } of Worker.runReplayHistories({ workflowBundle }, histories))
    if (error) failed.push([workflowId, error.message]);
  expect(failed).toEqual([['altered', expect.stringContaining('does not match')]]);
});

test('a saved store is still read, and its work reused', async () => {
  const folder = await project();
  await extract({ file: 'test/fixtures/project.tar.gz', cwd: folder.root });
  const reused = { reused: true };
  const { status, stages } = await folder.run();
  expect({ status, ...stages }).toMatchObject({ status: 'done', tasks: reused, solved: reused, kept: reused });
  expect((await folder.plan('--set', 'stages.solved.attempts=3')).solved).toMatchObject({ total: 18, pending: 6 });
  const report = await folder.tmax('report', stages.solved.dir, '--json');
  expect(JSON.parse(report.stdout)).toMatchObject({ tasks: 6, episodes: 12, mean_reward: 1 });
  expect(JSON.parse((await folder.tmax('status', 'fixture', '--json')).stdout).spent_usd).toBeCloseTo(0.12);
});
