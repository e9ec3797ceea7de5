// Writes test/fixtures: the histories and the store of real runs, which later versions must still be able to use.
// Run it only for a change that is meant to break runs in flight, or to stop old results being reused.
import assert from 'node:assert';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { historyToJSON } from '@temporalio/common/proto-utils';
import { create } from 'tar';
import { EventReader } from '../dist/engine/runs/events.js';
import { runsOf } from '../dist/engine/runs/run.js';
import { Store } from '../dist/engine/store/store.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { noopFleet, until, writeProject } from '../test/support/noop-fleet.mjs';

let failure;
const server = await modelServer((request) => failure ?? commands()(request));
const folder = await mkdtemp(join(tmpdir(), 'tmax-fixtures-'));
const price = { input_per_million: 1000, output_per_million: 0 };
await writeProject(folder, 6, {
  name: 'fixture',
  sandbox: { concurrency: 3 },
  models: { model: { ...server.model, max_retries: 0, price } },
  stages: {
    tasks: { uses: 'import', from: 'tasks' },
    solved: { uses: 'solve', tasks: 'tasks', model: 'model', attempts: 2 },
    kept: { uses: 'filter', tasks: 'tasks', pass_rate: { from: 'solved', above: 0 } },
  },
});
const fleet = await noopFleet(folder, { fan_out: { lanes_per_shard: 2, history_limit: 40, max_batch: 1 } });
const run = async (...args) => JSON.parse((await fleet.tmax('run', 'recipe.yaml', '--json', ...args)).stdout);
const store = new Store(join(folder, '.tmax'));

/** Waits for the run with this number to pause. */
const held = (number) =>
  until(async () => {
    const runs = await runsOf(store, 'fixture');
    if (runs.length < number) return false;
    return (await new EventReader(store.path(runs[0])).read()).some(({ event }) => event === 'hold');
  });

try {
  // Each branch of the workflows: a spent budget, a cancellation, an outage, every control, and continue-as-new.
  assert.equal((await run('--set', 'budget_usd=0')).stages.solved.status, 'cancelled');

  failure = { status: 401, error: 'unknown key' };
  const cancelled = run();
  await held(2);
  await fleet.tmax('cancel', 'fixture');
  assert.equal((await cancelled).status, 'cancelled');
  assert.equal((await run('--set', 'max_outage_s=0')).status, 'failed');

  failure = { status: 503, error: 'overloaded' };
  const finished = run();
  await held(4);
  await fleet.tmax('pause', 'fixture');
  await fleet.tmax('concurrency', 'fixture', '1');
  failure = undefined;
  await fleet.tmax('resume', 'fixture');
  assert.equal((await finished).status, 'done');

  const histories = [];
  for (const handle of await fleet.executions())
    histories.push({ workflowId: handle.workflowId, history: JSON.parse(historyToJSON(await handle.fetchHistory())) });
  await mkdir('test/fixtures', { recursive: true });
  const text = JSON.stringify(histories, (key, value) => (key === 'stackTrace' ? undefined : value));
  await writeFile('test/fixtures/histories.json.gz', gzipSync(text));
  await create({ file: 'test/fixtures/project.tar.gz', cwd: folder, gzip: true, portable: true }, [
    'recipe.yaml',
    'tasks',
    '.tmax',
  ]);
  console.log(`Wrote ${histories.length} histories and a store to test/fixtures.`);
} finally {
  server.close();
  await fleet.kill();
  await rm(folder, { recursive: true, force: true });
}
