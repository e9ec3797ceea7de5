import { cp, mkdtemp, readdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { range } from '../../engine/collections.ts';
import { Random } from '../../engine/random.ts';
import { EventReader } from '../../engine/runs/events.ts';
import { runsOf } from '../../engine/runs/run.ts';
import { Store } from '../../engine/store/store.ts';
import { chaosFleet } from './chaos-fleet.ts';
import { commands } from './model-server.mjs';
import { eventually, isRunning, project, readJson, serve, task } from './project.ts';
import { jsonLines, pipeline } from './tiny-training.ts';

const REQUEST_TIMEOUT_S = 3;
const RL_STEPS = 8;

/** What the scripted model answers in place of its reply. */
const MODEL_FAULTS = {
  'model 429': () => ({ status: 429, error: 'slow down', headers: { 'retry-after': '1' } }),
  'model 500': () => ({ status: 500, error: 'broken' }),
  'model stall': () => new Promise(() => {}),
  'model cut off': () => ({ content: 'more than was sent', headers: { 'content-length': '40', connection: 'close' } }),
};

export const ROOTLESS_FAULTS = ['worker killed', 'server killed', 'worker frozen', ...Object.keys(MODEL_FAULTS)];
export const ROOT_FAULTS = ['engine killed', 'disk full'];

/** A model that solves every task. A fault takes up to `most` of its requests, and counts only if it met one. */
async function faultyModel(most) {
  const self = { delay_ms: 0 };
  let spell = { left: 0 };
  let lastAsked = 0;
  const { model } = await serve(async (request) => {
    lastAsked = Date.now();
    if (spell.left-- > 0) return spell.answer();
    await sleep(self.delay_ms);
    return commands('touch a b; echo 42 >/app/answer')(request);
  });
  const dealer = (answer) => async (random) => {
    const size = random.integer(1, most);
    spell = { answer, left: size };
    while (spell.left > 0 && Date.now() - lastAsked < 2 * REQUEST_TIMEOUT_S * 1000) await sleep(50);
    const hasMetOne = spell.left < size;
    spell.left = 0;
    return hasMetOne;
  };
  return Object.assign(self, {
    settings: { ...model, request_timeout_s: REQUEST_TIMEOUT_S, max_retries: 1 },
    faults: Object.fromEntries(Object.entries(MODEL_FAULTS).map(([kind, answer]) => [kind, dealer(answer)])),
  });
}

function recipeFor(model, { training, attempts }) {
  const files = pipeline();
  const recipe = files['recipe.yaml'];
  const { traces, warm, policy } = recipe.stages;
  recipe.models.served = model.settings;
  recipe.sandbox = { concurrency: training ? 4 : 3, network: 'none' };
  traces.attempts = 1;
  warm.epochs = 100;
  policy.steps = RL_STEPS;
  if (!training) recipe.stages = { both: { uses: 'import', from: './tasks' } };
  recipe.stages.asked = { uses: 'solve', tasks: 'both', model: 'served', attempts };
  return { ...files, ...task('a'), ...task('b') };
}

/** What must not depend on faults: the tasks, the scripted episodes, and supervised training. */
async function outcomeOf(folder, { stages: { both, traces, asked, warm } }) {
  const episodes = await Promise.all([traces, asked].filter(Boolean).map(folder.episodes));
  return {
    tasks: (await readJson(both.dir, 'manifest.json')).tasks,
    episodes: episodes.flat().map(({ ref, outcome, messages }) => ({ ref, outcome, messages })),
    losses: warm ? (await jsonLines(warm.dir, 'metrics.jsonl')).map(({ loss }) => loss) : [],
  };
}

async function checkTraining(folder, { stages: { policy, scores } }) {
  const history = await jsonLines(policy.dir, 'metrics.jsonl');
  expect(history.map(({ step }) => step)).toEqual(range(RL_STEPS).map((index) => index + 1));
  const training = join(folder.home, 'training');
  const logs = (await readdir(training, { recursive: true })).filter((path) =>
    /step-[^/]*\/episodes.jsonl$/.test(path),
  );
  expect(logs).toHaveLength(history.length);
  const rollouts = (await Promise.all(logs.map((path) => jsonLines(training, path)))).flat();
  const places = rollouts.map(({ group, member }) => `${group}.${member}`);
  expect(places).toEqual([...new Set(places)]);
  expect(places).toHaveLength(policy.metrics.episodes);
  for (const { a } of Object.values(scores.metrics)) expect(a).toMatchObject({ episodes: 16, lost: 0 });

  // The task has no chance in it, so a reward that differs between two episodes with the same replies is a fault's.
  const sampled = [...rollouts, ...(await folder.episodes(scores))];
  expect(sampled.filter(({ outcome }) => outcome.kind !== 'graded')).toEqual([]);
  const repliesOf = ({ messages }) => JSON.stringify(messages.filter(({ role }) => role === 'assistant'));
  const rewards = new Map(sampled.map((episode) => [repliesOf(episode), episode.outcome.reward]));
  expect(sampled.filter((episode) => rewards.get(repliesOf(episode)) !== episode.outcome.reward)).toEqual([]);
  expect(new Set(rewards.values())).toEqual(new Set([0, 1]));
}

/** Follows the folder's runs. `times` has one for each item and each step, however often it was made. */
function progressOf(folder) {
  const store = new Store(folder.home);
  const [readers, made] = [new Map(), new Map()];
  const running = new Set();
  return async () => {
    for (const run of (await runsOf(store, 'tiny')).reverse()) {
      if (!readers.has(run)) readers.set(run, new EventReader(store.path(run)));
      for (const { event, stage, item, step, time } of await readers.get(run).read()) {
        if ((event === 'item' && item) || event === 'step') made.set(`${stage} ${item ?? step}`, time);
        if (event === 'start') running.add(stage);
        if (event === 'end') running.delete(stage);
      }
    }
    return { times: [...made.values()].sort((a, b) => a - b), running: [...running] };
  };
}

/** An item that faults hit six times is lost, and its user then runs the same command. No fault may fail a stage. */
async function runToTheEnd(folder, say) {
  const result = await folder.run();
  if (result.status !== 'incomplete') return result;
  say(`Running again after: ${Object.values(result.stages).flatMap(({ notes }) => notes)}`);
  return folder.run();
}

/** The folder goes when the tests end, and the store when its disk is unmounted. */
async function keepEvidence(folder) {
  const copy = await mkdtemp(join(tmpdir(), 'tmax-chaos-'));
  await cp(folder.root, copy, { recursive: true, verbatimSymlinks: true }).catch(() => {});
  console.log(`The store and the workers' logs are kept in ${copy}`);
}

/**
 * Runs a recipe unbroken, and then on a fleet until it has met `faults` faults and each of `kinds`. `burst` is the
 * most requests that one fault of the model takes.
 */
export async function runUnderFaults(settings) {
  const { faults, kinds, seed = 1, training, heartbeat_s, burst, say = () => {} } = settings;
  const model = await faultyModel(burst);
  const unbroken = await project(recipeFor(model, settings));
  const reference = await unbroken.run();
  expect(reference.status, reference.stderr).toBe('done');
  const expected = await outcomeOf(unbroken, reference);
  expect(new Set(expected.episodes.map(({ outcome }) => outcome.reward))).toEqual(new Set([1]));
  const { times } = await progressOf(unbroken)();
  say('The unbroken run is done.');

  const random = new Random(seed);
  const dealt = Object.fromEntries(kinds.map((kind) => [kind, 0]));
  let count = 0;
  const unmet = () => kinds.filter((kind) => dealt[kind] === 0);
  const faultsLeft = () => Math.max(faults - count, unmet().length);

  /** Spreads the faults that are left over the time of the unbroken run, by how much that had made. */
  async function dealFaults(folder, fleet, hasEnded) {
    const progress = progressOf(folder);
    const dealers = { ...fleet.faults, ...model.faults };
    for (const [first, last] = [count, count + faultsLeft()]; count < last && !hasEnded(); await sleep(250)) {
      const dueAt = times[0] + ((times.at(-1) - times[0]) * (count - first)) / (last - first + 1);
      const { times: made, running } = await progress();
      if (made.length < times.filter((time) => time <= dueAt).length) continue;
      await fleet.processes();
      // The rarest first, as some can be dealt only in some stages. The last turns are kept for those not yet met.
      const choices = unmet().length < last - count ? kinds : unmet();
      for (const kind of random.shuffled(choices).sort((a, b) => dealt[a] - dealt[b])) {
        if ((await dealers[kind](random)) === false) continue;
        dealt[kind]++;
        say(`Fault ${++count}: ${kind}, in ${running.join(' and ') || 'no stage'}`);
        break;
      }
    }
  }

  // A run can end before it has had all its faults, and then another one gets the rest.
  while (faultsLeft() > 0) {
    const folder = await project(recipeFor(model, settings));
    const isolated = kinds.some((kind) => ROOT_FAULTS.includes(kind));
    await using fleet = await chaosFleet(folder, { isolated, heartbeat_s });
    try {
      let hasEnded = false;
      const running = runToTheEnd(folder, say).finally(() => {
        hasEnded = true;
      });
      // Slow replies keep episodes under way for the faults to hit, at no cost in CPU.
      model.delay_ms = 2000;
      await dealFaults(folder, fleet, () => hasEnded);
      model.delay_ms = 0;

      const result = await running;
      expect(result.status, result.stderr).toBe('done');
      const losses = expected.losses.map((loss) => expect.closeTo(loss, 3));
      expect(await outcomeOf(folder, result)).toEqual({ ...expected, losses });
      if (training) await checkTraining(folder, result);
      await eventually(fleet.containers).toEqual([]);
      await fleet.stopWorkers();
      for (const pid of fleet.started) await eventually(() => isRunning(pid)).toBe(false);
      say('The run ended as the unbroken one did.');
    } catch (error) {
      await keepEvidence(folder);
      throw error;
    }
  }
  say(JSON.stringify(dealt));
}
