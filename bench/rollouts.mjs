// Episodes per second through the whole product, beside a plain loop on the same engine, model server and commands.
import assert from 'node:assert';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { cpus, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { mapLimit } from '../dist/engine/async.js';
import { mean, range } from '../dist/engine/collections.js';
import { baseImageName } from '../dist/engine/hosts/base-image.js';
import { connectDocker } from '../dist/engine/hosts/docker-engine.js';
import { setUp } from '../dist/engine/hosts/setup.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { execLoopEpisode } from './exec-loop.mjs';

const TARGET = 2.5;
const number = (fallback) => ({ type: 'string', default: String(fallback) });
const { values } = parseArgs({ options: { episodes: number(96), concurrency: number(8), rounds: number(3) } });
const [episodes, concurrency, rounds] = [values.episodes, values.concurrency, values.rounds].map(Number);

// With the submit, 30 commands. A third of them start a program.
const script = range(29).map((step) => [`echo ${step} >>/app/log`, 'wc -l /app/log', 'cd /app && pwd'][step % 3]);
const instruction = 'Write ten lines to /app/log.';
const test = '[[ $(wc -l </app/log) == 10 ]]; echo $((! $?)) >/logs/verifier/reward.txt';

await setUp({ learner: false }, () => {});
const [docker, image] = [await connectDocker(), await baseImageName()];
const { model, close } = await modelServer(commands(...script), { record: false });
const folder = await mkdtemp(join(tmpdir(), 'tmax-bench-'));
await mkdir(join(folder, 'task', 'tests'), { recursive: true });
const files = {
  'task/task.toml': `[environment]\ndocker_image = "${image}"\nallow_internet = false`,
  'task/instruction.md': instruction,
  'task/tests/test.sh': `#!/bin/bash\n${test}`,
  'recipe.yaml': JSON.stringify({
    name: 'bench',
    sandbox: { concurrency },
    models: { model },
    stages: {
      tasks: { uses: 'import', from: 'task' },
      solved: { uses: 'solve', tasks: 'tasks', model: 'model', attempts: episodes },
    },
  }),
};
for (const [path, content] of Object.entries(files)) await writeFile(join(folder, path), content);

const contenders = {
  /** The whole command, from a new store, with the start and the stop of Temporal. */
  async 'tmax run'(round) {
    const env = { TMAX_HOME: join(folder, `store-${round}`), TEMPORAL_ADDRESS: undefined };
    const { stdout } = await execa('node', [resolve('dist/cli/main.js'), 'run', 'recipe.yaml', '--json'], {
      cwd: folder,
      env,
    });
    const { metrics } = JSON.parse(stdout).stages.solved;
    assert.equal(metrics.episodes, episodes);
    return metrics.mean_reward;
  },
  'exec loop': async () =>
    mean(
      await mapLimit(range(episodes), concurrency, () => execLoopEpisode({ docker, image, model, instruction, test })),
    ),
};

const rates = { 'tmax run': [], 'exec loop': [] };
try {
  for (const round of range(rounds)) {
    for (const [name, run] of Object.entries(contenders)) {
      const started = performance.now();
      assert.equal(await run(round), 1, `${name} must earn the full reward`);
      rates[name].push(episodes / ((performance.now() - started) / 1000));
      console.error(`round ${round + 1}, ${name}: ${rates[name].at(-1).toFixed(2)} episodes per second`);
    }
  }
} finally {
  close();
  await rm(folder, { recursive: true });
}

const median = (list) => mean(list.toSorted((a, b) => a - b).slice((list.length - 1) >> 1, (list.length >> 1) + 1));
const rows = Object.entries(rates).map(([name, list]) => [
  name,
  ...[median(list), Math.min(...list), Math.max(...list)].map((rate) => rate.toFixed(2)),
]);
const speedUp = median(rates['tmax run']) / median(rates['exec loop']);
console.log(
  `${episodes} episodes of 30 commands, ${concurrency} at once, ${rounds} rounds, ${cpus().length} cores of ${cpus()[0].model}`,
);
console.log(table([['episodes per second', 'median', 'least', 'most'], ...rows], 1));
console.log(`tmax is ${speedUp.toFixed(2)} times as fast; the target is ${TARGET}`);
process.exitCode = speedUp >= TARGET ? 0 : 1;
