import { mkdir, mkdtemp, rm, stat, writeFile } from 'node:fs/promises';
import { cpus, tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { median, range } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';

export const MAIN = resolve('dist/cli/main.js');

/** Each option takes the type of its default: a number, a text, or a list of either, written with commas. */
export function readOptions(defaults) {
  const { values } = parseArgs({
    options: Object.fromEntries(Object.keys(defaults).map((key) => [key, { type: 'string' }])),
  });
  const like = (example, text) =>
    Array.isArray(example) ? text.split(',').map((part) => like(example[0], part)) : example.constructor(text);
  return {
    ...defaults,
    ...Object.fromEntries(Object.entries(values).map(([key, text]) => [key, like(defaults[key], text)])),
  };
}

/** Gives `action` a folder that holds `files`. An object is written as JSON. */
export async function withFolder(files, action) {
  const folder = await mkdtemp(join(tmpdir(), 'tmax-bench-'));
  try {
    for (const [path, content] of Object.entries(files)) {
      await mkdir(dirname(join(folder, path)), { recursive: true });
      await writeFile(join(folder, path), typeof content === 'string' ? content : JSON.stringify(content));
    }
    return await action(folder);
  } finally {
    await rm(folder, { recursive: true });
  }
}

export const taskFiles = (path, { image, instruction, test, user, network = false }) => ({
  [`${path}/task.toml`]: `[agent]\nuser = "${user}"\n[environment]\ndocker_image = "${image}"\nallow_internet = ${network}`,
  [`${path}/instruction.md`]: instruction,
  [`${path}/environment/Dockerfile`]: `FROM ${image}`,
  [`${path}/tests/test.sh`]: `#!/bin/bash\n${test}`,
});

/** Imports `tasks/` and solves it. */
export const solving = (model, concurrency, settings) => ({
  name: 'bench',
  sandbox: { concurrency },
  models: { model },
  stages: {
    tasks: { uses: 'import', from: 'tasks' },
    solved: { uses: 'solve', tasks: 'tasks', model: 'model', ...settings },
  },
});

export const tmax = (folder, ...args) =>
  execa('node', [MAIN, ...args], {
    cwd: folder,
    env: { TMAX_HOME: join(folder, '.tmax'), TEMPORAL_ADDRESS: undefined },
  });

/** Runs a recipe on a new store. The time is from its submission, which makes `runs/`, to the end of the command. */
export const runRecipe = (recipe, files = {}) =>
  withFolder({ ...files, 'recipe.yaml': recipe }, async (folder) => {
    const { stdout } = await tmax(folder, 'run', 'recipe.yaml', '--json');
    const seconds = (Date.now() - (await stat(join(folder, '.tmax', 'runs'))).birthtimeMs) / 1000;
    return { stages: JSON.parse(stdout).stages, seconds };
  });

export async function secondsOf(action) {
  const started = performance.now();
  await action();
  return (performance.now() - started) / 1000;
}

/**
 * Measures contenders in turn, prints their spread, and gives their medians. One that has several `concurrency`
 * values first gets a trial at each, which does not count, and keeps the one with the highest figure.
 */
export async function sideBySide(unit, contenders, rounds) {
  const entries = [];
  for (const [name, { run, concurrency = [undefined] }] of Object.entries(contenders)) {
    const measure = async (atOnce, round) => {
      const figure = await run(atOnce, round);
      const label = round ? `round ${round}` : 'trial';
      console.error(`${label}, ${name}${atOnce ? `, ${atOnce} at once` : ''}: ${decimal(figure)} ${unit}`);
      return figure;
    };
    const trials = [];
    if (concurrency.length > 1) for (const atOnce of concurrency) trials.push(await measure(atOnce, 0));
    entries.push({ name, measure, best: concurrency[Math.max(0, trials.indexOf(Math.max(...trials)))], figures: [] });
  }
  for (const round of range(rounds))
    for (const { measure, best, figures } of entries) figures.push(await measure(best, round + 1));
  return summarise(unit, entries);
}

/** Prints the spread of each entry's figures, and gives their medians. */
export function summarise(unit, entries) {
  const rows = entries.map(({ name, best, figures }) => [
    name,
    ...[best ?? 1, median(figures), Math.min(...figures), Math.max(...figures)].map(decimal),
  ]);
  console.log(`${entries[0].figures.length} rounds on ${cpus().length} cores of ${cpus()[0].model}`);
  console.log(table([[unit, 'at once', 'median', 'least', 'most'], ...rows], 1));
  return Object.fromEntries(entries.map(({ name, figures }) => [name, median(figures)]));
}

/** Prints a figure beside its target. A miss fails the command. */
export function judge(what, figure, { least, most }) {
  const isReached = least === undefined ? figure <= most : figure >= least;
  const target = least === undefined ? `at most ${most}` : `at least ${least}`;
  console.log(`${what}: ${decimal(figure)} (${isReached ? 'reaches' : 'misses'} the target of ${target})`);
  if (!isReached) process.exitCode = 1;
}
