// Episodes spent for each useful group, with and without `screen_size` and `rest_epochs`. It is the rl stage's own source
// of batches, on a real store, but an episode is a coin with its task's pass rate: containers would change no count.

import { table } from '../dist/cli/output.js';
import { groupBy, mean, range } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';
import { Random } from '../dist/engine/random.js';
import { Store } from '../dist/engine/store/store.js';
import { Workspace } from '../dist/engine/store/workspace.js';
import { total } from '../dist/engine/training/history.js';
import { Rollouts } from '../dist/engine/training/rollouts.js';
import { Timeline } from '../dist/engine/training/timeline.js';
import { readOptions, withFolder } from './support.mjs';
import { readTrials, TIMINGS } from './trials.mjs';

const { timings, steps, tasks: count, seed } = readOptions({ timings: TIMINGS, steps: 20, tasks: 89, seed: 1 });
const VARIANTS = [{}, { screen_size: 4 }, { screen_size: 8 }, { rest_epochs: 2 }, { screen_size: 8, rest_epochs: 2 }];

/** The beta distribution with the trials' mean, and their correlation within a task. Five trials cannot tell 0 from 0.05. */
function fitPassRates(trials) {
  const passes = [...groupBy(trials, ({ task }) => task).values()].map((own) => [
    own.filter(({ reward }) => reward >= 1).length,
    own.length,
  ]);
  const rate = mean(passes.map(([passed, of]) => passed / of));
  const both = mean(passes.map(([passed, of]) => (passed * (passed - 1)) / (of * (of - 1))));
  const weight = (rate - both) / (both - rate ** 2);
  return [rate * weight, (1 - rate) * weight];
}

/** Jöhnk's method. */
function drawBeta(shape, random) {
  const [x, y] = shape.map((power) => random.fraction() ** (1 / power));
  return x + y <= 1 ? x / (x + y) : drawBeta(shape, random);
}

const shape = fitPassRates(await readTrials(timings));
const tasks = range(count).map((name) => ({ name, rate: drawBeta(shape, new Random(seed, name)), steps: [{}] }));
const ground = {
  work: { signal: new AbortController().signal },
  loadTask: (task) => task,
  play: ({ rate }, seed) => ({
    episode: { outcome: { kind: 'graded', reward: Number(new Random(seed).fraction() < rate) } },
    sequences: [],
  }),
  reward: ({ reward }) => reward,
};
const paper = { group_size: 32, groups_per_step: 8, max_groups_per_step: 64, async_steps: 4, slow_groups: 'wait' };

const spend = (variant) =>
  withFolder({}, async (folder) => {
    const timeline = await Timeline.read(await Workspace.claim(new Store(folder), 'training'));
    const settings = { ...paper, steps, tasks, seed, uniform_groups: 'replace', rest_epochs: 0, ...variant };
    const rollouts = await Rollouts.resume(settings, ground, timeline);
    const history = [];
    for (const step of range(steps)) history.push((await rollouts.batch(step + 1)).metrics);
    await rollouts[Symbol.asyncDispose]();
    const [episodes, useful, uniform] = ['episodes', 'groups', 'uniform_groups'].map((name) => total(history, name));
    return [JSON.stringify(variant), ...[episodes / useful, episodes, useful, useful + uniform].map(decimal)];
  });

const rows = [['', 'episodes per useful group', 'episodes', 'useful groups', 'groups']];
for (const variant of VARIANTS) rows.push(await spend(variant));
const rate = decimal(mean(tasks.map(({ rate }) => rate)));
console.log(`${count} tasks with pass rates from Beta(${shape.map(decimal).join(', ')}), ${rate} on average`);
console.log(table(rows, 1));
