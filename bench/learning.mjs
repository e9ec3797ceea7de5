// Runs or resumes learn-on-cpu in the usual store, judges it, and draws its curves. Further arguments go to `tmax run`.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { lines } from '../dist/engine/analysis/charts.js';
import { readJsonLines } from '../dist/engine/json-lines.js';
import { judge, MAIN } from './support.mjs';

const command = [MAIN, 'run', 'learn-on-cpu', '--json', ...process.argv.slice(2)];
const { stages } = JSON.parse((await execa('node', command, { stderr: 'inherit' })).stdout);

const points = [];
for (const [name, { uses, dir }] of Object.entries(stages)) {
  if (uses !== 'rl') continue;
  const series = `${name.startsWith('control') ? 'Shuffled rewards' : 'DPPO'}, seed ${name.split('=').at(-1)}`;
  for await (const { step, mean_reward } of readJsonLines(join(dir, 'metrics.jsonl')))
    points.push({ series, at: step, value: mean_reward });
}
await writeFile(
  'docs/learn-on-cpu.svg',
  lines({ points, across: 'Step', measure: 'Rollouts passed', unit: 'percent' }),
);

const passed = (model) => 100 * stages.scores.metrics[model].test.pass_at_k[1];
for (const model of Object.keys(stages.scores.metrics)) console.log(`${model}: ${passed(model).toFixed(1)}`);
judge('Points gained with DPPO', passed('rl') - passed('sft'), { least: 20 });
judge('Points gained with shuffled rewards', passed('control') - passed('sft'), { most: 5 });
