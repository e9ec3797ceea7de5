// Episodes that take as long over each reply and command as the published tmax-9b trials did, beside the ideal schedule.
import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { sum } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';
import { call, modelServer, SUBMIT } from '../test/support/model-server.mjs';
import { image } from './engine.mjs';
import { judge, readOptions, runRecipe, sideBySide, solving, taskFiles } from './support.mjs';
import { readTrials, TIMINGS } from './trials.mjs';

const { timings, episodes, concurrency, speed, rounds, user } = readOptions({
  timings: TIMINGS,
  episodes: 444,
  concurrency: 256,
  speed: 5,
  rounds: 3,
  user: 'agent',
});
const trials = (await readTrials(timings, speed)).slice(0, episodes).map(({ turns }) => turns);
const durations = trials.map((turns) => sum(turns.map(({ reply_s, command_s }) => reply_s + command_s)));

/** With no overhead, each episode starting in its turn as soon as a slot is free. */
function idealSeconds() {
  const slots = Array(concurrency).fill(0);
  for (const seconds of durations) slots[slots.indexOf(Math.min(...slots))] += seconds;
  return Math.max(...slots);
}

const { model, close } = await modelServer(
  async ({ task, turn }) => {
    const paced = trials[/Trial (\d+)/.exec(task)[1]][turn];
    if (!paced) return { tool_calls: [call(SUBMIT)] };
    await sleep(1000 * paced.reply_s);
    return { tool_calls: [call(`sleep ${paced.command_s} && echo >>/app/log`)] };
  },
  { record: false },
);
const tasks = trials.map(({ length }, index) =>
  taskFiles(`tasks/${String(index).padStart(6, '0')}`, {
    image,
    user,
    instruction: `Trial ${index}`,
    test: `(($(cat /app/log 2>/dev/null | wc -l) == ${length})); echo $((! $?)) >/logs/verifier/reward.txt`,
  }),
);

async function run(atOnce) {
  const max_steps = Math.max(...trials.map(({ length }) => length)) + 1;
  const recipe = solving(model, atOnce, { attempts: 1, max_steps, command_timeout_s: 3600 });
  const { stages, seconds } = await runRecipe(recipe, Object.assign({}, ...tasks));
  assert.deepEqual([stages.solved.metrics.episodes, stages.solved.metrics.mean_reward], [trials.length, 1]);
  return seconds;
}

try {
  const floor = Math.max(sum(durations) / concurrency, ...durations);
  console.log(`The ideal schedule takes ${decimal(idealSeconds())} s. No order could take under ${decimal(floor)} s.`);
  const seconds = await sideBySide('seconds', { 'tmax run': { concurrency: [concurrency], run } }, rounds);
  judge('Share of the ideal rate', idealSeconds() / seconds['tmax run'], { least: 0.9 });
} finally {
  close();
}
