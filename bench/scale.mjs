// A run of the paper's size through real Temporal, with a no-op sandbox and model. At 99% all is killed, and it resumes.
import assert from 'node:assert';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { noopFleet, until, writeProject } from '../test/support/noop-fleet.mjs';

const number = (fallback) => ({ type: 'string', default: String(fallback) });
const { values } = parseArgs({ options: { tasks: number(16_000), attempts: number(8), concurrency: number(128) } });
const [tasks, attempts, concurrency] = [values.tasks, values.attempts, values.concurrency].map(Number);
const episodes = tasks * attempts;
const stopAt = Math.floor(0.99 * episodes);

let [requests, limit] = [0, stopAt];
const server = await modelServer((request) => (++requests > limit ? new Promise(() => {}) : commands()(request)), {
  record: false,
});
const folder = await mkdtemp(join(tmpdir(), 'tmax-scale-'));
await writeProject(folder, tasks, {
  name: 'scale',
  sandbox: { concurrency },
  models: { model: server.model },
  stages: {
    tasks: { uses: 'import', from: 'tasks' },
    solved: { uses: 'solve', tasks: 'tasks', model: 'model', attempts },
  },
});

let fleet = await noopFleet(folder);
/** The worker's largest resident size in each quarter of the run, in MB. */
const peaks = [0, 0, 0, 0];
let longestHistory = 0;

async function sampleMemory() {
  const quarter = Math.min(3, Math.floor((4 * requests) / episodes));
  const { stdout } = await execa('ps', ['-o', 'rss=', '-p', String(fleet.worker.pid)], { reject: false });
  peaks[quarter] = Math.max(peaks[quarter], Math.round(Number(stdout) / 1024));
}

async function measureHistories() {
  for (const handle of await fleet.executions())
    longestHistory = Math.max(longestHistory, (await handle.describe()).historyLength);
}

/** Starts `tmax run`, and waits for `check` unless the run ends first. */
async function runUntil(check) {
  const running = fleet.tmax('run', 'recipe.yaml', '--json');
  running.stderr.pipe(process.stderr, { end: false });
  const early = await Promise.race([running, fleet.worker, until(check)]);
  assert(!early || check(), 'The run ended too early.');
  return { running };
}

const sampling = setInterval(sampleMemory, 500);
try {
  const started = performance.now();
  const first = await runUntil(() => requests > stopAt);
  const rate = (1000 * stopAt) / (performance.now() - started);
  await Promise.all([sampleMemory(), measureHistories()]);
  clearInterval(sampling);
  first.running.kill('SIGKILL');
  await fleet.kill();

  const before = requests;
  limit = Number.POSITIVE_INFINITY;
  const restarted = performance.now();
  fleet = await noopFleet(folder);
  const second = await runUntil(() => requests > before);
  const resume_s = (performance.now() - restarted) / 1000;
  const { status, stages } = JSON.parse((await second.running).stdout);
  await measureHistories();
  assert.equal(status, 'done');
  assert.deepEqual([stages.solved.metrics.episodes, stages.solved.metrics.mean_reward], [episodes, 1]);

  const checks = [
    ['Longest history, events', longestHistory, 'at most 10000', longestHistory <= 10_000],
    ['Worker memory by quarter, MB', peaks.join(' '), 'under 1000', Math.max(...peaks) < 1000],
    ['Last quarter against second', (peaks[3] / peaks[1]).toFixed(2), 'under 1.25', peaks[3] < 1.25 * peaks[1]],
    ['From a new server to new work, s', resume_s.toFixed(1), 'under 10', resume_s < 10],
  ];
  console.log(`${episodes} episodes on ${tasks} tasks, ${rate.toFixed(0)} per second`);
  console.log(
    table(checks.map(([name, value, target, isMet]) => [name, `${value}`, target, isMet ? 'met' : 'MISSED'])),
  );
  if (checks.some(([, , , isMet]) => !isMet)) process.exitCode = 1;
} catch (error) {
  console.error(error);
  process.exitCode = 1;
} finally {
  await fleet.kill();
  await rm(folder, { recursive: true, force: true });
  process.exit();
}
