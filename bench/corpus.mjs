// Time and peak memory of `tmax run` on synthetic corpora: importing and analysing, then decontaminating.
import assert from 'node:assert';
import { mkdirSync, writeFileSync } from 'node:fs';
import { readdir, readFile, writeFile } from 'node:fs/promises';
import { cpus } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { findRepeats } from '../dist/engine/analysis/similarity.js';
import { range } from '../dist/engine/collections.js';
import { Random } from '../dist/engine/random.js';
import { MAIN, readOptions, withFolder } from './support.mjs';

const sizes = readOptions({ tasks: [15_000, 150_000], vectors: [15_000] });

const WORDS = 330;
const BENCHMARK_TASKS = 241;
const PLANTED_EVERY = 100;
const DIMENSIONS = 384;

const random = new Random('corpus');
const vocabulary = range(20_000).map(() => random.integer(1e5, 2e9).toString(36));
const prose = (words) => range(words).map(() => vocabulary[Math.floor(vocabulary.length * random.fraction() ** 3)]);
const benchmark = range(BENCHMARK_TASKS).map(() => prose(WORDS));

function writeTask(folder, words) {
  const axis = (name, count) => `${name} = "${name}_${random.integer(1, count)}"`;
  const axes = [axis('domain', 9), axis('skill_type', 29), axis('language', 8), axis('task_complexity', 4)];
  for (const part of ['environment', 'tests']) mkdirSync(join(folder, part), { recursive: true });
  const files = {
    'task.toml': `[metadata]\n${axes.join('\n')}\n`,
    'instruction.md': words.join(' '),
    'environment/Dockerfile': `FROM debian:12\nRUN echo ${words[0]} >/seed\n`,
    'tests/test.sh': '#!/bin/bash\npytest /tests\n',
    'tests/test_outputs.py': `# ${words.toReversed().join(' ')}\n`,
  };
  for (const [path, text] of Object.entries(files)) writeFileSync(join(folder, path), text);
}

/** From the first stage's start to the last one's end in the latest run. A reused stage has neither. */
async function secondsInStages(folder) {
  const runs = join(folder, '.tmax', 'runs', 'bench');
  const latest = join(
    runs,
    (await readdir(runs))
      .filter((name) => /^\d/.test(name))
      .sort()
      .at(-1),
  );
  const log = (await readdir(latest)).find((name) => name.endsWith('.events.jsonl'));
  const events = (await readFile(join(latest, log), 'utf8')).trim().split('\n').map(JSON.parse);
  const ended = events.findLast(({ event, reused }) => event === 'end' && !reused);
  return (ended.time - events.find(({ event }) => event === 'start').time) / 1e3;
}

/** A whole command, with its own start and that of its Temporal server, if it needs one. Memory is that of the `tmax` process. */
async function run(folder, stages) {
  await writeFile(join(folder, 'recipe.yaml'), JSON.stringify({ name: 'bench', stages }));
  const report = `process.on('exit', () => process.getBuiltinModule('fs').writeFileSync('usage.json', JSON.stringify(process.resourceUsage())))`;
  const command = ['--import', `data:text/javascript,${report}`, MAIN, 'run', 'recipe.yaml', '--json'];
  const env = { TMAX_HOME: join(folder, '.tmax'), TEMPORAL_ADDRESS: undefined };
  const { stdout, durationMs } = await execa('node', command, { cwd: folder, env });
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(await readFile(join(folder, 'usage.json'), 'utf8'));
  const results = JSON.parse(stdout).stages;
  const figures = [
    Object.values(results).every(({ reused }) => reused) ? '-' : (await secondsInStages(folder)).toFixed(1),
    (durationMs / 1e3).toFixed(1),
    ((userCPUTime + systemCPUTime) / 1e6).toFixed(1),
    (maxRSS / 1024).toFixed(0),
  ];
  return { stages: results, figures };
}

const rows = [['work', 'tasks', 'seconds in stages', 'seconds in all', 'CPU seconds', 'peak MB']];
for (const count of sizes.tasks.filter(Boolean)) {
  await withFolder({}, async (folder) => {
    for (const [at, words] of benchmark.entries()) writeTask(join(folder, 'suite', `task-${at}`), words);
    for (const at of range(count)) {
      const planted = at % PLANTED_EVERY === 0 ? random.pick(benchmark).slice(0, 13) : [];
      writeTask(join(folder, 'corpus', `task-${at}`), [...prose(WORDS), ...planted]);
    }
    const [corpus, suite] = ['./corpus', './suite'].map((from) => ({ uses: 'import', from }));
    const analysed = await run(folder, { corpus, table: { uses: 'analyze', tasks: 'corpus' } });
    assert.equal(analysed.stages.table.metrics.summary[0].tasks, count);
    await run(folder, { suite });
    const clean = { uses: 'filter', tasks: 'corpus', decontaminate: { against: 'suite' } };
    const cleaned = await run(folder, { corpus, suite, clean });
    assert.equal(cleaned.stages.clean.metrics.dropped_by_decontaminate, Math.ceil(count / PLANTED_EVERY));
    const reused = await run(folder, { corpus, suite, clean });
    rows.push(
      ['import and analyze', String(count), ...analysed.figures],
      ['decontaminate', String(count), ...cleaned.figures],
      ['the same again, all reused', String(count), ...reused.figures],
    );
  });
}

for (const count of sizes.vectors.filter(Boolean)) {
  const vectors = new Float32Array(count * DIMENSIONS).map(
    () => (random.fraction() < 0.5 ? -1 : 1) / Math.sqrt(DIMENSIONS),
  );
  for (let row = PLANTED_EVERY - 1; row < count; row += PLANTED_EVERY) {
    const source = Math.floor(row / 2) * DIMENSIONS;
    vectors.copyWithin(row * DIMENSIONS, source, source + DIMENSIONS);
  }
  const [started, used] = [performance.now(), process.cpuUsage()];
  const repeats = await findRepeats({ values: vectors, dimensions: DIMENSIONS }, 0.9);
  const { user, system } = process.cpuUsage(used);
  assert.equal(repeats.filter(Boolean).length, Math.floor(count / PLANTED_EVERY));
  const seconds = [(performance.now() - started) / 1e3, (user + system) / 1e6].map((value) => value.toFixed(1));
  rows.push([
    'near-duplicate search alone',
    String(count),
    '-',
    ...seconds,
    (process.resourceUsage().maxRSS / 1024).toFixed(0),
  ]);
}
console.log(`${table(rows, 1)}\n\nOn ${cpus().length} × ${cpus()[0].model}`);
