// Tasks from a writer whose latency has a long tail: each at its own pace, beside the same steps with a barrier after each.
import assert from 'node:assert';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { parse } from 'yaml';
import { allFinished, sharedSignal } from '../dist/engine/async.js';
import { median, range } from '../dist/engine/collections.js';
import { Random } from '../dist/engine/random.js';
import { loadRecipe } from '../dist/engine/recipe/load.js';
import { sandboxOpener } from '../dist/engine/runs/sandbox-opener.js';
import { StageJob } from '../dist/engine/runs/stage-job.js';
import { backends } from '../dist/engine/sandbox/backends.js';
import { Store } from '../dist/engine/store/store.js';
import { modelServer } from '../test/support/model-server.mjs';
import './engine.mjs';
import { judge, readOptions, runRecipe, secondsOf, sideBySide, withFolder } from './support.mjs';

const options = readOptions({
  tasks: 200,
  // A reply's latency is log-normal. The few longest decide a round, so each round draws its own.
  'median-s': 4,
  sigma: 1.2,
  'server-slots': 64,
  validation: 'build_only',
  concurrency: [64, 96],
  'barrier-concurrency': [4, 16],
  rounds: 3,
});

const { plain } = parse(await readFile('test/support/written-replies.yaml', 'utf8'));
const OPENINGS = {
  task: 'Invent one',
  environment: 'Build the',
  verifier: 'Write the verifier',
  solution: 'Write the ref',
};

function latency_s(...draw) {
  const random = new Random(...draw);
  const normal = Math.sqrt(-2 * Math.log(1 - random.fraction())) * Math.cos(2 * Math.PI * random.fraction());
  return options['median-s'] * Math.exp(options.sigma * normal);
}

/** In a round, both sides meet the same latencies. With barriers, a step's requests wait until all have come. */
async function withWriter({ count, round, hasBarriers }, action) {
  const slots = pLimit(options['server-slots']);
  const arrivals = Object.fromEntries(Object.keys(OPENINGS).map((step) => [step, []]));
  const script = async ({ task }) => {
    const step = Object.keys(OPENINGS).find((name) => task.startsWith(OPENINGS[name]));
    const place = arrivals[step].length;
    await new Promise((release) => {
      if (arrivals[step].push(release) >= count || !hasBarriers) for (const each of arrivals[step]) each();
    });
    await slots(() => sleep(1000 * latency_s(round, step, place)));
    return { content: plain[step][0] };
  };
  const { model, close } = await modelServer(script, { record: false });
  const made = {
    uses: 'generate',
    model: 'model',
    image: 'minimal',
    count,
    axes: plain.axes,
    validation: options.validation,
  };
  const recipe = (concurrency) => ({ name: 'bench', sandbox: { concurrency }, models: { model }, stages: { made } });
  return action(recipe).finally(close);
}

const product = (atOnce, round, count = options.tasks) =>
  withWriter({ count, round }, async (recipe) => {
    const { stages, seconds } = await runRecipe(recipe(atOnce));
    assert.equal(stages.made.metrics.tasks, count);
    return (60 * count) / seconds;
  });

/** The peer: the product's own steps and gates with no workflow engine, all tasks at once, `atOnce` sandboxes. */
const withBarriers = (atOnce, round, count = options.tasks) =>
  withWriter({ count, round, hasBarriers: true }, (recipe) =>
    withFolder({ 'recipe.yaml': recipe(atOnce) }, async (folder) => {
      const store = new Store(join(folder, '.tmax'));
      const experiment = await loadRecipe({ recipe: join(folder, 'recipe.yaml') });
      const backend = await backends.docker(store);
      const [work] = (await StageJob.create(store, experiment, 'made', {})).work();
      const context = {
        signal: sharedSignal(),
        openSandbox: sandboxOpener(experiment.sandbox, async () => backend, pLimit(atOnce)),
        emit() {},
        recordLost: (_, { detail }) => assert.fail(detail),
      };
      const seconds = await secondsOf(() => Promise.all(range(count).map((index) => work.perform([index], context))));
      assert((await allFinished(work.items.map((item) => store.has(item)))).every(Boolean));
      return (60 * count) / seconds;
    }),
  );

// The first task builds the image, which neither side should pay for.
await product(1, 0, 1);
const [ours, theirs] = [[], []];
const noted = (rates, run) => async (atOnce, round) => {
  rates[round] = await run(atOnce, round);
  return rates[round];
};
await sideBySide(
  'tasks per minute',
  {
    'tmax run': { concurrency: options.concurrency, run: noted(ours, product) },
    barriers: { concurrency: options['barrier-concurrency'], run: noted(theirs, withBarriers) },
  },
  options.rounds,
);
const ratios = range(options.rounds).map((done) => ours[done + 1] / theirs[done + 1]);
judge('Times the rate with barriers, in the median round', median(ratios), { least: 2 });
