// Episodes per second through the whole product, beside its peers on the same engine, model server and commands.
import assert from 'node:assert';
import { mapLimit } from '../dist/engine/async.js';
import { range } from '../dist/engine/collections.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { image, withContainer } from './engine.mjs';
import { execLoopEpisode } from './exec-loop.mjs';
import { harborJob, harborVersion } from './harbor.mjs';
import { judge, readOptions, runRecipe, secondsOf, sideBySide, solving, taskFiles } from './support.mjs';

const options = readOptions({
  peers: ['exec', 'empty', 'harbor', 'harbor-network'],
  episodes: 128,
  // The exec loop and Harbor take several times as long over each.
  'slow-episodes': 24,
  concurrency: [4, 8, 16],
  rounds: 3,
  user: 'agent',
});
const { peers, episodes, 'slow-episodes': slowEpisodes, concurrency, user } = options;

// With the submit, 30 commands. A third of them start a program.
const script = range(29).map((step) => [`echo ${step} >>/app/log`, 'wc -l /app/log', 'cd /app && pwd'][step % 3]);
const test = '[[ $(wc -l </app/log) == 10 ]]; echo $((! $?)) >/logs/verifier/reward.txt';
const task = { image, user, instruction: 'Write ten lines to /app/log.', test };
const { model, close } = await modelServer(commands(...script), { record: false });

const product = (network) => async (atOnce) => {
  const recipe = solving(model, atOnce, { attempts: episodes });
  const { stages, seconds } = await runRecipe(recipe, taskFiles('tasks/task', { ...task, network }));
  assert.deepEqual([stages.solved.metrics.episodes, stages.solved.metrics.mean_reward], [episodes, 1]);
  return episodes / seconds;
};
const repeated = (count, action) => async (atOnce) =>
  count / (await secondsOf(() => mapLimit(range(count), atOnce, action)));

const harbor = (network) => async (atOnce) => {
  const { rewards, seconds } = await harborJob(model, { ...task, network }, slowEpisodes, atOnce);
  assert.deepEqual(rewards, Array(slowEpisodes).fill(1));
  return slowEpisodes / seconds;
};

const LINES = {
  exec: { ours: 'tmax run', theirs: 'one exec per command', least: 3 },
  empty: { ours: 'tmax run', theirs: 'empty containers', least: 0.5 },
  harbor: { ours: 'tmax run', theirs: 'Harbor', least: 10 },
  'harbor-network': { ours: 'tmax run, with a network', theirs: 'Harbor, with a network', least: 10 },
};
const CONTENDERS = {
  'tmax run': { concurrency, run: product(false) },
  'one exec per command': {
    concurrency,
    run: repeated(slowEpisodes, async () => assert.equal(await execLoopEpisode(model, task), 1)),
  },
  'empty containers': { concurrency, run: repeated(episodes, () => withContainer(() => {})) },
  Harbor: { concurrency, run: harbor(false) },
  'tmax run, with a network': { concurrency, run: product(true) },
  'Harbor, with a network': { concurrency, run: harbor(true) },
};

try {
  const lines = peers.map((peer) => LINES[peer] ?? assert.fail(`The peers are ${Object.keys(LINES).join(', ')}.`));
  if (peers.some((peer) => peer.startsWith('harbor'))) console.log(`Harbor ${await harborVersion()}`);
  const chosen = lines.flatMap(({ ours, theirs }) => [ours, theirs]).map((name) => [name, CONTENDERS[name]]);
  const rates = await sideBySide('episodes per second', Object.fromEntries(chosen), options.rounds);
  for (const { ours, theirs, least } of lines)
    judge(`Times the rate of ${theirs}`, rates[ours] / rates[theirs], { least });
} finally {
  close();
}
