// `npm run chaos` runs this with 50 faults, and with training.
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Random } from '../../engine/random.ts';
import { chaosFleet, filesUnder, MODEL_FAULTS } from '../support/chaos.ts';
import { commands } from '../support/model-server.mjs';
import { eventually, isRunning, project, serve } from '../support/project.ts';
import { jsonLines, pipeline } from '../support/tiny-training.ts';

const { faults = 3, seed = 1, training = false } = JSON.parse(process.env.TMAX_CHAOS ?? '{}');
const MAX_STARTS = 5;

function recipeFor(model) {
  const files = pipeline();
  const recipe = files['recipe.yaml'];
  const { both, traces } = recipe.stages;
  recipe.models.served = { ...model, request_timeout_s: 3, max_retries: 1 };
  recipe.sandbox.network = 'none';
  if (!training) recipe.stages = { both: { ...both, count: 4 }, traces };
  recipe.stages.asked = { uses: 'solve', tasks: 'both', model: 'served', attempts: training ? 16 : 3 };
  return files;
}

/** What must not depend on faults: the tasks, the scripted episodes, and supervised training. */
async function outcomeOf(folder, { stages }) {
  const episodes = async (stage) =>
    (await folder.episodes(stage)).map(({ ref, outcome, messages }) => ({ ref, outcome, messages }));
  const losses = training ? (await jsonLines(stages.warm.dir, 'metrics.jsonl')).map(({ loss }) => loss) : [];
  return { traces: await episodes(stages.traces), asked: await episodes(stages.asked), losses };
}

const progressOf = async (folder) =>
  (await folder.events()).filter(({ event }) => event === 'item' || event === 'step').map(({ time }) => time);

/** A run that gives up is started again, as its user would do. */
async function runToTheEnd(folder) {
  for (let starts = 1; ; starts++) {
    const result = await folder.run();
    if (result.status === 'done' || starts === MAX_STARTS) return result;
    console.log(`Starting again after: ${result.error ?? JSON.stringify(result.stages)}`);
  }
}

async function checkTraining(folder, { stages: { policy, scores } }) {
  const history = await jsonLines(policy.dir, 'metrics.jsonl');
  expect(history.map(({ step }) => step)).toEqual([1, 2, 3, 4]);
  const logs = await filesUnder(join(folder.home, 'training'), /step-[^/]*\/episodes.jsonl$/);
  const played = (await Promise.all(logs.map((path) => jsonLines(path)))).flat();
  const places = played.map(({ group, member }) => `${group}.${member}`);
  expect(places).toEqual([...new Set(places)]);
  expect(places).toHaveLength(policy.metrics.episodes);
  expect(policy.metrics.ungraded).toBe(0);
  for (const { a } of Object.values(scores.metrics)) expect(a).toMatchObject({ episodes: 16, ungraded: 0, lost: 0 });
}

test(`a run under ${faults} faults ends as an unbroken one does`, { timeout: (10 + 3 * faults) * 60_000 }, async () => {
  let [modelFault, lastAsked] = [undefined, 0];
  const server = await serve((request) => {
    lastAsked = Date.now();
    return modelFault?.() ?? commands('touch a b')(request);
  });
  const unbroken = await project(recipeFor(server.model));
  const expected = await outcomeOf(unbroken, await unbroken.run());
  expect(new Set([...expected.traces, ...expected.asked].map(({ outcome }) => outcome.reward))).toEqual(new Set([1]));
  const times = await progressOf(unbroken);

  const modelFaults = Object.entries(MODEL_FAULTS).map(([name, fault]) => [
    name,
    async () => {
      if (Date.now() - lastAsked > 2000) return false;
      modelFault = fault;
      await sleep(5000);
      modelFault = undefined;
    },
  ]);
  const random = new Random(seed);
  const dealt = new Map();
  let count = 0;

  // A run can end before it has had all its faults, and then another one gets the rest.
  while (count < faults) {
    const folder = await project(recipeFor(server.model));
    const fleet = await chaosFleet(folder);
    try {
      let hasEnded = false;
      const running = runToTheEnd(folder).finally(() => {
        hasEnded = true;
      });
      // Spread over the time of the unbroken run, by how much that had made.
      for (let turn = 0, turns = faults - count; turn < turns; turn++) {
        const due = times.filter((time) => time <= times[0] + ((times.at(-1) - times[0]) * turn) / turns).length;
        while (!hasEnded && (await progressOf(folder)).length < due) await sleep(200);
        if (hasEnded) break;
        await fleet.processes();
        // The rarest first, as some can be dealt only in some stages.
        const kinds = random.shuffled([...Object.entries(fleet.faults), ...modelFaults]);
        for (const [name, deal] of kinds.sort(([a], [b]) => (dealt.get(a) ?? 0) - (dealt.get(b) ?? 0))) {
          if ((await deal(random)) === false) continue;
          dealt.set(name, (dealt.get(name) ?? 0) + 1);
          console.log(`Fault ${++count}: ${name}`);
          break;
        }
      }

      const result = await running;
      expect(result.status).toBe('done');
      const losses = expected.losses.map((loss) => expect.closeTo(loss, 3));
      expect(await outcomeOf(folder, result)).toEqual({ ...expected, losses });
      if (training) await checkTraining(folder, result);
      await eventually(fleet.containers).toEqual([]);
      await fleet.stopWorkers();
      for (const pid of fleet.started) await eventually(() => isRunning(pid)).toBe(false);
    } finally {
      await fleet.close();
    }
  }
  console.log(Object.fromEntries(dealt));
});
