// Thousands of episodes in real containers, some of them unruly, while the worker's descriptors and memory are watched.
import assert from 'node:assert';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { table } from '../dist/cli/output.js';
import { median, range } from '../dist/engine/collections.js';
import { readJson } from '../dist/engine/store/store.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { docker, image } from './engine.mjs';
import { judge, readOptions, solving, taskFiles, tmax, withFolder } from './support.mjs';

const { episodes, concurrency } = readOptions({ episodes: 5000, concurrency: 8 });

const SOLVE = 'echo 42 >/app/answer';
const KINDS = [
  ...Array(15).fill({ user: 'agent', script: [SOLVE] }),
  { user: 'agent', script: ['sleep 999 &', SOLVE] },
  { user: 'agent', script: ['yes | head -c 2000000', SOLVE] },
  { user: 'agent', script: ['exit 3', SOLVE] },
  { user: 'agent', script: [SOLVE, 'sleep 999'] },
  { user: 'root', script: [SOLVE] },
];
const test = '[[ $(</app/answer) == 42 ]]; echo $((! $?)) >/logs/verifier/reward.txt';
const files = Object.assign(
  {},
  ...KINDS.map(({ user }, index) => taskFiles(`tasks/${index}`, { image, user, test, instruction: `${index}` })),
);

let started = 0;
const { model, close } = await modelServer(
  (request) => {
    if (request.turn === 0) started++;
    return commands(...KINDS[Number.parseInt(request.task, 10)].script)(request);
  },
  { record: false },
);
const recipe = solving(model, concurrency, { attempts: episodes / KINDS.length, command_timeout_s: 5 });

async function usageOf(pid) {
  const [descriptors, status] = await Promise.all([
    readdir(`/proc/${pid}/fd`),
    readFile(`/proc/${pid}/status`, 'utf8'),
  ]);
  return { descriptors: descriptors.length, megabytes: Math.round(/VmRSS:\s*(\d+)/.exec(status)[1] / 1024) };
}

await withFolder({ ...files, 'recipe.yaml': recipe }, async (folder) => {
  const running = tmax(folder, 'run', 'recipe.yaml', '--json');
  const quarters = range(4).map(() => []);
  while (started < episodes && (await Promise.race([running, sleep(1000)])) === undefined)
    if (started > 0) quarters[Math.floor((4 * started) / episodes)]?.push(await usageOf(running.pid));
  const { metrics } = JSON.parse((await running).stdout).stages.solved;
  assert.deepEqual([metrics.episodes, metrics.mean_reward], [episodes, 1]);

  const { id } = await readJson(join(folder, '.tmax', 'store.json'));
  const left = await docker.listContainers({ all: true, filters: { label: [`tmax.store=${id}`] } });
  const [descriptors, megabytes] = ['descriptors', 'megabytes'].map((key) =>
    quarters.map((samples) => median(samples.map((sample) => sample[key]))),
  );
  console.log(`${episodes} episodes, ${concurrency} at once. The worker's median in each quarter of the run:`);
  console.log(
    table(
      [
        ['Open descriptors', ...descriptors.map(String)],
        ['Resident MB', ...megabytes.map(String)],
      ],
      1,
    ),
  );
  judge('Containers left', left.length, { most: 0 });
  // The first quarter warms up. One descriptor lost in each hundred episodes would show.
  judge('Descriptors gained since the second quarter', descriptors[3] - descriptors[1], { most: concurrency });
  judge('Memory, last quarter against second', megabytes[3] / megabytes[1], { most: 1.1 });
}).finally(close);
