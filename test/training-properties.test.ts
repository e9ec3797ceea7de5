import { mkdir, mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, inject, test } from 'vitest';
import { mean, range, sum } from '../engine/collections.ts';
import { Random } from '../engine/random.ts';
import { Store, writeJson } from '../engine/store/store.ts';
import { Workspace } from '../engine/store/workspace.ts';
import { gae, groupAdvantages, isUniform } from '../engine/training/advantages.ts';
import { Checkpoints } from '../engine/training/checkpoints.ts';
import { claim } from '../engine/training/claim.ts';
import { findCollapse } from '../engine/training/collapse.ts';
import { GroupQueue } from '../engine/training/group-queue.ts';
import { playGroup } from '../engine/training/groups.ts';
import { groupRewards, shapedReward } from '../engine/training/rewards.ts';
import { rateShare } from '../engine/training/schedule.ts';
import { TaskOrder } from '../engine/training/task-order.ts';
import { Timeline } from '../engine/training/timeline.ts';
import { readScores, validate } from '../engine/training/validation.ts';

fc.configureGlobal({ seed: 20_270_102, numRuns: 300 });

const tenths = (min, max) => fc.integer({ min: 10 * min, max: 10 * max }).map((value) => value / 10);

test('advantages sum to 0, standard ones have spread 1, and an ungraded episode never beats a graded one', async () => {
  await fc.assert(
    fc.asyncProperty(fc.array(fc.option(tenths(-2, 2)), { minLength: 2 }), async (values) => {
      const group = values.map((reward) => ({
        episode: { outcome: reward === null ? { kind: 'ungraded' } : { kind: 'graded', reward } },
      }));
      const shaped = groupRewards(
        await Promise.all(group.map((each) => shapedReward(each, {}, ({ reward }) => reward))),
      );
      for (const [index, value] of values.entries()) expect(shaped[index]).toBe(value ?? Math.min(0, ...shaped));
      const [centred, standard] = [groupAdvantages(shaped, 'centred'), groupAdvantages(shaped, 'standard')];
      expect(sum(centred)).toBeCloseTo(0, 9);
      expect(centred[1] - centred[0]).toBeCloseTo(shaped[1] - shaped[0], 9);
      expect(mean(standard.map((value) => value ** 2))).toBeCloseTo(isUniform(shaped) ? 0 : 1, 5);
    }),
  );
});

test('GAE equals its definition as a discounted sum of one-step errors', () => {
  const values = fc.array(tenths(-1, 1), { minLength: 1 });
  fc.assert(
    fc.property(tenths(0, 1), values, tenths(0, 1), tenths(0, 1), (reward, values, gamma, lambda) => {
      const errors = values.map((value, at) => (at + 1 < values.length ? gamma * values[at + 1] : reward) - value);
      const expected = errors.map((_, at) =>
        sum(errors.slice(at).map((error, far) => (gamma * lambda) ** far * error)),
      );
      expect(gae(reward, values, { gamma, lambda })).toEqual(expected.map((value) => expect.closeTo(value, 9)));
      expect(gae(reward, values, { gamma: 1, lambda: 1 })[0]).toBeCloseTo(reward - values[0], 9);
    }),
  );
});

test('the learning rate warms up, peaks once, and never reaches 0', () => {
  const rates = (schedule, warmup = { warmup_ratio: 0.4 }) =>
    range(5).map((step) => Math.round(12 * rateShare({ schedule, ...warmup }, step + 1, 5)));
  expect([rates('linear'), rates('constant'), rates('cosine')]).toEqual([
    [4, 8, 12, 8, 4],
    [4, 8, 12, 12, 12],
    [4, 8, 12, 9, 3],
  ]);
  expect(rates('constant', { warmup_ratio: 0.4, warmup_steps: 3 })).toEqual([3, 6, 9, 12, 12]);
});

async function ticks(count) {
  for (let left = count; left > 0; left--) await setImmediate();
}

test('a step gets full batches of fresh groups, within its allowance, in whatever order they finish', async () => {
  const limits = fc.record({
    groups_per_step: fc.integer({ min: 1, max: 4 }),
    spare: fc.nat(4),
    async_steps: fc.nat(3),
    slow_groups: fc.constantFrom('wait', 'drop'),
    seed: fc.nat(),
  });
  await fc.assert(
    fc.asyncProperty(limits, async ({ spare, seed, ...limits }) => {
      const { groups_per_step, async_steps } = limits;
      const random = new Random(seed);
      let running = 0;
      const play = async (stamp) => {
        expect(++running).toBeLessThanOrEqual((async_steps + 1) * groups_per_step);
        await ticks(random.pick([0, 5]));
        const group = { firstStep: stamp(), isUseful: random.integer(0, 2) > 0 };
        await ticks(random.pick([0, 1, 2, 30]));
        running--;
        return group;
      };
      const max_groups_per_step = groups_per_step + spare;
      const queue = new GroupQueue({ ...limits, steps: 6, max_groups_per_step }, play, (group) => group.isUseful);
      for (let step = 1; step <= 6; step++) {
        const fresh = (await queue.take(step)).filter(({ verdict }) => verdict !== 'stale');
        const used = fresh.filter(({ verdict }) => verdict === 'used').map(({ group }) => group);
        expect(used.every(({ firstStep, isUseful }) => isUseful && step - firstStep <= async_steps)).toBe(true);
        expect(Math.min(groups_per_step - used.length, max_groups_per_step - fresh.length)).toBe(0);
      }
    }),
  );
});

test.each([
  ['wait', 'used', 2],
  ['drop', 'stale', 3],
])(
  'with slow_groups: %s, the slowest task is %s, and rollouts go on meanwhile',
  async (slow_groups, verdict, least) => {
    let started = 0;
    const play = async (stamp) => {
      const index = started++;
      stamp();
      await ticks(index === 0 ? 20 : 1);
      return index;
    };
    const limits = { steps: 40, groups_per_step: 1, max_groups_per_step: 1, async_steps: 2, slow_groups };
    const queue = new GroupQueue(limits, play, () => true);
    const taken = [];
    for (let step = 1; step <= 40; step++) {
      taken.push(...(await queue.take(step)));
      if (step <= 38) expect(started - taken.length).toBe(2);
      await ticks(1);
    }
    const slowest = taken.find(({ group }) => group === 0);
    expect(slowest.verdict).toBe(verdict);
    expect(slowest.staleness).toBeGreaterThanOrEqual(least);
  },
);

test('each pass has every task once, less those that are spent or rest', () => {
  const tasks = [...'abcde'].map((name) => ({ name }));
  const names = (order, count) => range(count).map(() => order.next().task.name);
  const plain = names(new TaskOrder(tasks, 1), 20);
  for (const pass of range(4)) expect(plain.slice(5 * pass, 5 * pass + 5).sort()).toEqual([...'abcde']);

  const resumed = new TaskOrder(tasks, 1);
  resumed.spend(0, plain[0], 0);
  resumed.spend(2, plain[2], 2);
  expect(names(resumed, 16)).toEqual(plain.filter((name, at) => at > 0 && !(name === plain[2] && at < 15)));
});

const watching = { action: 'stop', window: 10, reward_drop: 0.5, entropy_factor: 4, mismatch: 0.1 };

/** The first collapse in 500 steps of 8 groups, whose tasks are each solved always or never: the noisiest case. */
function firstCollapse(seed, at) {
  const random = new Random(seed);
  const history = [];
  for (let step = 1; step <= 500; step++) {
    const { reward, entropy = 0.5, logprob_diff_mean = 0.01 } = at(step);
    const mean_shaped_reward = mean(range(8).map(() => Number(random.fraction() < reward)));
    history.push({ step, mean_shaped_reward, entropy, logprob_diff_mean });
    const collapse = findCollapse(history, watching);
    if (collapse) return collapse;
  }
}

test('noise, and entropy that falls as reward rises, are no collapse', () => {
  for (const reward of [0.05, 0.2, 0.5, 0.9]) expect(firstCollapse(reward, () => ({ reward }))).toBeUndefined();
  expect(firstCollapse(1, (step) => ({ reward: 0.2 + step / 700, entropy: 10 / step }))).toBeUndefined();
});

test.each([
  [{ reward: 0.05 }, /^reward fell from [\d.]+ to [\d.]+$/],
  [{ reward: 0.55, entropy: 0.01 }, /^reward fell .*, and entropy from/],
  [{ reward: 0.9, entropy: 3 }, /^entropy rose from 0.50 to 3.0$/],
  [{ reward: 0.9, logprob_diff_mean: 0.4 }, /^logprob_diff_mean rose from 0.010 to 0.21$/],
])('%o from step 301 on is found, with a healthy step before it', (after, reason) => {
  const collapse = firstCollapse(1, (step) => (step <= 300 ? { reward: 0.9 } : after));
  expect(collapse.reason).toMatch(reason);
  expect(collapse.step).toBeGreaterThan(300);
  expect(collapse.healthy_step).toBeLessThanOrEqual(300);
});

const newStore = async () => new Store(await mkdtemp(join(inject('scratch'), 'training')));

/** Takes one more step, which is validated if it has scores. The learner saves only an optimiser folder. */
async function takeStep({ timeline, checkpoints }, scores) {
  const history = await checkpoints.history(checkpoints.steps.at(-1) ?? 0);
  const step = history.push({ step: history.length + 1 });
  await timeline.add('step', step, async () => {});
  await checkpoints.save({ save: (dir) => mkdir(join(dir, 'optimizer')) }, history, { optimizer: true });
  if (scores) await timeline.add('validation', step, (folder) => writeJson(join(folder, 'scores.json'), scores));
  await checkpoints.prune();
}

async function checkpointing(retention) {
  const timeline = await Timeline.read(await Workspace.claim(await newStore(), 'training'));
  const checkpoints = new Checkpoints(timeline, { named: [], ...retention });
  return { checkpoints, step: (scores) => takeStep({ timeline, checkpoints }, scores) };
}

test.each([
  [1, 3, 5],
  [4, 1, 2],
  [2, 2, 5],
])(
  'with save_every %i, keep_last %i and a window of %i, a collapse has a healthy checkpoint to go back to',
  async (save_every, keep_last, collapse_window) => {
    const { checkpoints, step } = await checkpointing({ save_every, keep_last, collapse_window });
    for (let next = 2; next <= 20; next++) {
      await step();
      expect(checkpoints.steps.length).toBeLessThanOrEqual(keep_last + 3);
      const healthy = next - collapse_window;
      if (healthy > collapse_window + save_every) expect(await checkpoints.lastResumable(healthy)).toBeDefined();
    }
  },
);

test('a run that is cut short passes on the best checkpoint that is still there', async () => {
  const { checkpoints, step } = await checkpointing({ save_every: 1, keep_last: 3 });
  for (const score of [0.8, 0.5, 0.3, 0.9]) await step([score]);
  expect(checkpoints.steps).toEqual([2, 3, 4]);
  expect([await checkpoints.best(4), await checkpoints.best(3)]).toEqual([4, 2]);
});

test('a checkpoint neither wins nor loses by the validation episodes that it lost', async () => {
  const { checkpoints, step } = await checkpointing({ save_every: 1, keep_last: 3 });
  await step([1, 0.5, 0]);
  await step([1, 0, null]);
  await step([null, 0.5, 0.1]);
  expect(await checkpoints.validation(2)).toEqual({ validation_reward: 0.5, validation_lost: 1 });
  expect([await checkpoints.best(2), await checkpoints.best(3)]).toEqual([1, 3]);
});

test.each([
  ['model', 1, true],
  ['sandbox', 2, false],
  ['image', 4, true],
  ['image', 5, false],
])('validation with its %s failing in %i episodes of 10 counts: %s', async (cause, count, counts) => {
  const store = await newStore();
  const passed = { episode: { outcome: { kind: 'graded', reward: 1 } } };
  const ground = {
    work: {},
    loadTask: (task) => task,
    play: ({ name }) => (name < count ? { kind: 'lost', cause } : passed),
  };
  const context = { sandbox: { concurrency: 2 }, input: () => ({ tasks: range(10).map((name) => ({ name })) }) };
  const scoring = validate({ attempts: 1 }, ground, store.root, context).then(() => readScores(store.root));
  if (counts) expect(await scoring).toEqual(range(10).map((name) => (name < count ? null : 1)));
  else await expect(scoring).rejects.toThrow(`${count} of 10 validation episodes were lost`);
});

test('a shorter run branches from a longer one that is at work, and goes on in one that has stopped', async () => {
  const store = await newStore();
  await store.open();
  const start = (steps) =>
    claim(
      { save_every: 2, keep_last: 3 },
      { steps },
      { lineage: 'shared', result: `to ${steps}`, isContinuable: true },
      { store, title: 'policy', namedSteps: [] },
      { logPath: (name) => store.path('run', `policy.${name}`) },
    );
  {
    await using longer = await start(100);
    for (const score of range(5)) await takeStep(longer, [score]);
    for (const [steps, kept] of [
      [3, [2]],
      [4, [2, 4]],
      [9, [2, 4, 5]],
    ]) {
      await using shorter = await start(steps);
      expect(shorter.checkpoints.steps).toEqual(kept);
      expect(await shorter.checkpoints.lastResumable(steps)).toBe(kept.at(-1));
      expect([...shorter.timeline.folders('step').keys()]).toEqual(range(kept.at(-1)).map((step) => step + 1));
      expect((await shorter.checkpoints.history(2)).at(-1).validation_reward).toBe(1);
    }
    await takeStep(longer);
  }
  await using later = await start(8);
  expect([later.key, later.checkpoints.steps]).toEqual(['shared', [2, 4, 5, 6]]);
});

test('a group that passes its screen has each episode shaped once', async () => {
  const shaped = [];
  const ground = {
    work: {},
    finished: { find() {}, add() {} },
    loadTask: () => ({ steps: [{}] }),
    play: () => ({ episode: { outcome: { kind: 'graded', reward: 1 } } }),
    reward: ({ member }) => shaped.push(member),
  };
  const { rewards } = await playGroup({ index: 0 }, { group_size: 4, screen_size: 2 }, ground, () => 1);
  expect({ shaped, rewards }).toEqual({ shaped: [0, 1, 2, 3], rewards: [1, 2, 3, 4] });
});
