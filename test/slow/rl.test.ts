import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { project } from '../support/project.ts';
import { jsonLines, pipeline, solver } from '../support/tiny-training.ts';

const files = pipeline();
const { policy, scores, ...upToSft } = files['recipe.yaml'].stages;
const folder = await project(files);

/** Every test starts from the same SFT, which gives the rewarded answer about half the time. */
async function run(stages) {
  await folder.write({ 'recipe.yaml': { ...files['recipe.yaml'], stages: { ...upToSft, ...stages } } });
  const seen = (await folder.events()).length;
  const result = await folder.run();
  const events = (await folder.events()).slice(seen);
  const trained = (name) =>
    events.flatMap(({ stage, step, metrics }) => (stage === name && metrics?.step ? [step] : []));
  return { ...result, events, trained };
}

const scoring = (models, attempts) => ({ ...scores, models, suites: { a: { ...scores.suites.a, attempts } } });
const history = ({ dir }) => jsonLines(dir, 'metrics.jsonl');
const weights = (...path) => readFile(join(...path, 'model.safetensors'));

test('GRPO, PPO and DPPO on LoRA each learn', async () => {
  const long = { ...policy, steps: 6 };
  const { stages, stderr } = await run({
    grpo: { ...long, loss: 'grpo', advantages: 'standard', kl_coefficient: 0.01, async_steps: 1 },
    ppo: { ...long, loss: 'ppo', update_epochs: 2, mini_batches: 2, critic: { learning_rate: 1e-3 } },
    lora: { ...long, lora: { rank: 4, alpha: 16 }, learning_rate: 2e-3 },
    scores: scoring(['warm', 'grpo', 'ppo', 'lora'], 24),
  });
  expect(stages.scores.status, stderr).toBe('done');
  const reward = (model) => stages.scores.metrics[model].a.mean_reward;
  expect(reward('warm')).toBeLessThan(0.7);
  for (const model of ['grpo', 'ppo', 'lora']) expect(reward(model), model).toBeGreaterThan(0.85);

  const kls = (await history(stages.grpo)).flatMap(({ kl }) => kl ?? []);
  expect(kls[0]).toBeCloseTo(0, 6);
  expect(kls.at(-1)).toBeGreaterThan(0);
  const ppo = await history(stages.ppo);
  expect(ppo.map(({ groups, uniform_groups }) => [groups, uniform_groups])).toEqual(Array(6).fill([1, 0]));
  expect(ppo.at(-1).value_mean).toBeGreaterThan(ppo[0].value_mean);
  expect(ppo[0].logprob_diff_max).toBeLessThan(1e-3);
});

test('raising steps continues a run, and a named step can be scored and branched from', async () => {
  const short = { ...policy, steps: 2, group_size: 4, save_every: 2, keep_last: 1, tracking: { tensorboard: true } };
  const first = await run({ policy: short, scores: scoring(['policy'], 1) });
  expect(first.trained('policy')).toEqual([1, 2]);

  const longer = await run({
    policy: { ...short, steps: 7 },
    branch: { ...short, model: 'policy@3', steps: 1 },
    scores: scoring(['policy@2'], 1),
  });
  expect([longer.status, longer.trained('policy'), longer.trained('branch')]).toEqual(['done', [3, 4, 5, 6, 7], [1]]);
  expect(longer.events.filter(({ event }) => event === 'item')).toEqual([]);
  const { dir } = longer.stages.policy;
  expect(await readdir(join(dir, 'checkpoints'))).toEqual(['2', '3', '6', '7']);
  expect((await weights(dir, 'checkpoints/2')).equals(await weights(first.stages.policy.dir))).toBe(true);
  expect((await history({ dir })).slice(0, 2)).toEqual(await history(first.stages.policy));
  expect(await readdir(join(folder.home, 'tensorboard/tiny'))).toHaveLength(2);

  const cut = await run({ policy: { ...short, steps: 3 }, scores: scoring(['policy@1'], 1) });
  expect(cut.trained('policy')).toEqual([]);
  expect((await weights(cut.stages.policy.dir)).equals(await weights(dir, 'checkpoints/3'))).toBe(true);
  expect(cut.stages.scores.error).toContain('policy has no checkpoint of step 1; it kept: 2, 3.');
  expect((await run({ policy: { ...short, steps: 1 } })).trained('policy')).toEqual([1]);

  const { error } = await run({ policy: short, scores: scoring(['policy@9', 'policy@last', 'base@1'], 1) });
  for (const fault of ['policy has only 2 steps', 'must be followed by a step', '"base" is not a training stage'])
    expect(error).toContain(fault);
});

test('the checkpoint that scores best on validation is kept and passed on', async () => {
  await folder.write({ 'unlearn.ts': 'export default ({ reward }) => -reward;' });
  const validation = { tasks: 'target', every: 1, attempts: 12 };
  const { stages } = await run({
    policy: { ...policy, reward: './unlearn.ts', steps: 5, validation },
    brief: { ...upToSft.warm, epochs: 3, validation: { ...validation, ...solver, every: 2, attempts: 1 } },
  });
  const rewards = (await history(stages.policy)).map(({ validation_reward }) => validation_reward);
  const best = rewards.lastIndexOf(Math.max(...rewards)) + 1;
  expect(best).toBeLessThan(5);
  expect(stages.policy.metrics).toMatchObject({ steps: 5, checkpoint: best, validation_reward: rewards[best - 1] });
  const { dir } = stages.policy;
  expect(await readdir(join(dir, 'checkpoints'))).toEqual([String(best), '5']);
  expect((await weights(dir)).equals(await weights(dir, `checkpoints/${best}`))).toBe(true);
  expect((await history(stages.brief)).map(({ validation_reward }) => validation_reward)).toEqual([undefined, 0, 0]);
});

test('a collapse stops the stage at a healthy checkpoint, or is rolled back', async () => {
  // Groups 3 and 4 earn nothing, so only a run that goes on with other groups recovers.
  await folder.write({
    'cliff.ts': 'export default ({ group, member }) => (group === 3 || group === 4 ? 0 : 1 + member / 10);',
  });
  const cliff = { ...policy, reward: './cliff.ts', steps: 6, group_size: 2, max_groups_per_step: 1, save_every: 1 };
  const stopped = await run({ policy: { ...cliff, collapse: { window: 2 } } });
  expect([stopped.exitCode, stopped.stages.policy.status]).toEqual([1, 'incomplete']);
  expect(stopped.stages.policy.metrics).toMatchObject({ collapsed_at: 5, checkpoint: 3 });
  expect(stopped.stages.policy.notes[0]).toContain('reward fell from 1.1 to 0.0');

  const { stages, stderr, trained } = await run({ policy: { ...cliff, collapse: { window: 2, action: 'roll_back' } } });
  expect(stderr).toContain('Going back to step 3.');
  expect(trained('policy')).toEqual([5, 4, 5, 6]);
  expect(stages.policy).toMatchObject({ status: 'done', metrics: { steps: 6, checkpoint: 6, rollbacks: 1 } });
  expect((await history(stages.policy)).map(({ mean_shaped_reward }) => mean_shaped_reward)).toEqual(
    Array(6).fill(1.05),
  );
});

test('screening gives up on uniform groups, and shuffling keeps the rewards', async () => {
  await folder.write({
    'flat.ts': 'export default () => 1;',
    'rank.ts': 'export default ({ member }) => member;',
  });
  const once = { ...policy, steps: 1 };
  const { stages } = await run({
    screened: { ...once, reward: './flat.ts', screen_size: 2, rest_epochs: 3 },
    control: { ...once, reward: './rank.ts', shuffle_rewards: true },
  });
  const episodes = async ({ dir }) => {
    const writer = (await readdir(join(dir, 'training'))).find((name) => name.startsWith('writer-'));
    return jsonLines(dir, 'training', writer, 'entries/step-1.0/episodes.jsonl');
  };
  expect(await history(stages.screened)).toMatchObject([{ episodes: 4, uniform_groups: 2, groups: 0 }]);
  const dealt = (await episodes(stages.control)).map(({ shaped_reward }) => shaped_reward);
  expect(dealt).not.toEqual(dealt.toSorted());
  expect(dealt.toSorted()).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
});
