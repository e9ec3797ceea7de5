// A run of the paper's size through real Temporal, with a no-op sandbox and model. At 99% all is killed, and it resumes.
// With --folder, the store is kept there, and a finished one is taken back to 99%. The same command goes on from it.
import assert from 'node:assert';
import { relative, resolve } from 'node:path';
import { execa } from 'execa';
import { mapLimit } from '../dist/engine/async.js';
import { readJson, Store } from '../dist/engine/store/store.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { noopFleet, until, writeProject } from '../test/support/noop-fleet.mjs';
import { judge, readOptions, secondsOf, solving, tmax, withFolder } from './support.mjs';

const options = readOptions({ tasks: 16_000, attempts: 8, concurrency: 128, folder: '' });
const { tasks, attempts, concurrency } = options;
const episodes = tasks * attempts;
const stopAt = Math.floor(0.99 * episodes);

/** An episode is one request. Those past the limit get no answer. */
let [requests, limit] = [0, stopAt];
const server = await modelServer((request) => (++requests > limit ? new Promise(() => {}) : commands()(request)), {
  record: false,
});

/** Gives `action` a new server and worker, and kills them after it. The worker's largest size goes into `peaks`. */
async function onNewFleet(folder, peaks, action) {
  const fleet = await noopFleet(folder);
  const before = requests;
  const sampleMemory = async () => {
    const part = Math.min(peaks.length - 1, Math.floor((peaks.length * (requests - before)) / (episodes - before)));
    const { stdout } = await execa('ps', ['-o', 'rss=', '-p', String(fleet.worker.pid)], { reject: false });
    peaks[part] = Math.max(peaks[part], Math.round(Number(stdout) / 1024));
  };
  const sampling = setInterval(sampleMemory, 500);
  const running = fleet.tmax('run', 'recipe.yaml', '--json');
  running.stderr.pipe(process.stderr, { end: false });
  const runUntil = async (check) => {
    await Promise.race([running, fleet.worker, until(check)]);
    assert(check(), 'The run ended too early.');
  };
  try {
    const result = await action(runUntil, running);
    await sampleMemory();
    const described = await mapLimit(await fleet.executions(), 1, (handle) => handle.describe());
    judge('Longest history, events', Math.max(...described.map(({ historyLength }) => historyLength)), {
      most: 10_000,
    });
    judge('Largest worker memory, MB', Math.max(...peaks), { most: 1000 });
    return result;
  } finally {
    clearInterval(sampling);
    running.kill('SIGKILL');
    await fleet.kill();
  }
}

async function runMost(folder) {
  const peaks = [0, 0, 0, 0];
  const count = stopAt - requests;
  const seconds = await onNewFleet(folder, peaks, (runUntil) => secondsOf(() => runUntil(() => requests > stopAt)));
  console.log(`${count} of ${episodes} episodes on ${tasks} tasks, ${(count / seconds).toFixed(0)} per second`);
  console.log(`Worker memory by quarter, MB: ${peaks.join(' ')}`);
  judge('Last quarter against second', peaks[3] / peaks[1], { most: 1.25 });
}

/** Gives the folder of the stage's result. */
function resume(folder) {
  const [before, started] = [requests, performance.now()];
  limit = Number.POSITIVE_INFINITY;
  return onNewFleet(folder, [0], async (runUntil, running) => {
    await runUntil(() => requests > before);
    judge('From a new server to new work, s', (performance.now() - started) / 1000, { most: 10 });
    const { status, stages } = JSON.parse((await running).stdout);
    assert.deepEqual(
      [status, stages.solved.metrics.episodes, stages.solved.metrics.mean_reward],
      ['done', episodes, 1],
    );
    assert(requests - before <= episodes - stopAt + concurrency, 'It played episodes again.');
    return stages.solved.dir;
  });
}

async function rerun(folder) {
  const { stdout, durationMs } = await tmax(folder, 'run', 'recipe.yaml', '--json');
  assert(Object.values(JSON.parse(stdout).stages).every(({ reused }) => reused));
  judge('Running it again when it is finished, s', durationMs / 1000, { most: 5 });
}

async function measure(folder) {
  const store = new Store(resolve(folder, '.tmax'));
  const stored = await mapLimit(await store.list('episodes'), 32, (part) => store.list('episodes', part));
  requests = stored.flat().length;
  await writeProject(folder, requests > 0 ? 0 : tasks, solving(server.model, concurrency, { attempts }));
  if (requests < stopAt) await runMost(folder);
  const result = await resume(folder);
  await rerun(folder);

  if (!options.folder) return;
  const last = (await readJson(resolve(result, 'manifest.json'))).episodes.slice(stopAt);
  await mapLimit([relative(store.root, result), ...last.map(({ ref }) => ref)], 32, (ref) => store.remove(ref));
}

await (options.folder ? measure(resolve(options.folder)) : withFolder({}, measure));
process.exit();
