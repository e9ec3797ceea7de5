// RL at the pace of the published tmax-9b trials, asynchronous and in lockstep. The two runs mostly wait, so they share
// the clock. A group is one task's five trials, and each run has the sandbox slots of one batch, which lockstep can fill.
import assert from 'node:assert';
import { readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { table } from '../dist/cli/output.js';
import { allFinished, TIMED_OUT, within } from '../dist/engine/async.js';
import { groupBy, range } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';
import { readJsonLines } from '../dist/engine/json-lines.js';
import { image } from './engine.mjs';
import { judge, readOptions, taskFiles, tmax, withFolder } from './support.mjs';
import { readTrials, TIMINGS } from './trials.mjs';

const GROUP_SIZE = 5;
const END_OF_TURN = 128;

const options = readOptions({
  timings: TIMINGS,
  speed: 5,
  minutes: 10,
  groups: 8,
  'async-steps': 4,
  // No time is published for a step of the learner. This one is before `speed`.
  'step-s': 60,
});
const trials = await readTrials(options.timings, options.speed);
const tasks = [...groupBy(trials, ({ task }) => task).values()].map((own) => own.map(({ turns }) => turns));

const model = {
  'model/script.json': { tasks, step_s: options['step-s'] / options.speed, endOfTurn: END_OF_TURN },
  'model/config.json': {},
  'model/model.safetensors': '',
  'model/chat_template.jinja': "{% for message in messages %}{{ message.content + '<end>' }}{% endfor %}",
  'model/tokenizer.json': {
    ...{ normalizer: null, pre_tokenizer: null, post_processor: null, decoder: { type: 'Fuse' } },
    added_tokens: [{ id: END_OF_TURN, content: '<end>', special: true }],
    model: {
      type: 'BPE',
      merges: [],
      vocab: Object.fromEntries(range(128).map((id) => [String.fromCharCode(id), id])),
    },
  },
};
/** An episode passes if every command of its trial ran. */
const taskFolders = tasks.map((own, index) =>
  taskFiles(`tasks/${index}`, {
    image,
    user: 'agent',
    instruction: `Task ${index}`,
    test: `turns=(${own.map(({ length }) => length).join(' ')}); read trial </app/log
      echo $(($(wc -l </app/log) == turns[trial])) >/logs/verifier/reward.txt`,
  }),
);

const recipe = (async_steps) => ({
  name: 'bench',
  sandbox: { concurrency: options.groups * GROUP_SIZE },
  gpus: { python: resolve('bench/paced-learner.mjs') },
  models: { paced: { provider: 'huggingface', model: './model' } },
  stages: {
    tasks: { uses: 'import', from: 'tasks' },
    policy: {
      ...{ uses: 'rl', model: 'paced', tasks: 'tasks', harness: 'command_tags', prompts: 'terse' },
      ...{ max_steps: 1000, command_timeout_s: 3600 },
      ...{ async_steps, group_size: GROUP_SIZE, groups_per_step: options.groups, uniform_groups: 'keep' },
    },
  },
});

async function linesOf(path) {
  const lines = [];
  for await (const line of readJsonLines(path)) lines.push(line);
  return lines;
}

/** The learner's totals after each step that ended in time. They count from its start, so filling the queue counts. */
const run = (async_steps) =>
  withFolder(Object.assign({ 'recipe.yaml': recipe(async_steps) }, model, ...taskFolders), async (folder) => {
    const totals = join(folder, 'totals.jsonl');
    const running = tmax(folder, 'run', 'recipe.yaml', '--set', `gpus.env.TOTALS=${totals}`);
    if ((await within(60 * options.minutes, running)) === TIMED_OUT) running.kill('SIGINT');
    const { stderr } = await running.catch((interrupted) => interrupted);

    const runs = join(folder, '.tmax', 'runs');
    const log = (await readdir(runs, { recursive: true })).find((path) => path.endsWith('policy.metrics.jsonl'));
    const steps = log ? await linesOf(join(runs, log)) : [];
    assert(steps.length > 1, `Fewer than two steps ended. Raise --minutes.\n${stderr}`);
    for (const { mean_reward, lost, groups } of steps)
      assert.deepEqual([mean_reward, lost, groups], [1, 0, options.groups]);
    return linesOf(totals);
  });

const perHour = ({ steps, seconds }, from = { steps: 0, seconds: 0 }) =>
  (3600 * (steps - from.steps)) / (seconds - from.seconds);

function figures(totals) {
  const { steps, seconds, training_s, sampling_s, request_s } = totals.at(-1);
  const idle = (busy_s) => 100 * (1 - busy_s / seconds);
  const rates = [perHour(totals.at(-1)), perHour(totals.at(-1), totals[0])];
  return [steps, ...rates, idle(training_s), idle(sampling_s), request_s / seconds].map(decimal);
}

const [ahead, lockstep] = await allFinished([run(options['async-steps']), run(0)]);
const columns = ['steps', 'per hour', 'after the first', 'learner idle %', 'server idle %', 'requests under way'];
console.log(
  table(
    [
      ['', ...columns],
      ['asynchronous', ...figures(ahead)],
      ['lockstep', ...figures(lockstep)],
    ],
    1,
  ),
);
judge('Times the steps per hour of lockstep', perHour(ahead.at(-1)) / perHour(lockstep.at(-1)), { least: 2 });
