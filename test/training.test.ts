import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { childrenOf, eventually, isRunning, project, readJson } from './support/project.ts';
import { jsonLines, pipeline } from './support/tiny-training.ts';

const files = pipeline();
// Each model costs a start of the learner, and the last test has one for `base`.
files['recipe.yaml'].stages.scores.models = ['warm', 'policy'];
const folder = await project(files);
let finished;

test('after kill -9 in each stage, the same command finishes the run and repeats no finished item', async () => {
  const killWhen = async (stage, isFarEnough) => {
    const running = folder.tmax('run', 'recipe.yaml');
    await eventually(async () => isFarEnough((await folder.events()).filter((event) => event.stage === stage))).toBe(
      true,
    );
    const children = await childrenOf(running.pid);
    running.kill('SIGKILL');
    expect((await running).signal).toBe('SIGKILL');
    for (const { pid } of children) await eventually(() => isRunning(pid)).toBe(false);
    await eventually(async () => (await folder.containers()).filter(({ State }) => State === 'running')).toEqual([]);
  };
  const anItem = (events) => events.some(({ event }) => event === 'item');
  await killWhen('both', anItem);
  await killWhen('traces', anItem);
  await killWhen('warm', (events) => events.some(({ step }) => step > 30));
  const stored = async (pattern) =>
    (await readdir(join(folder.home, 'training'), { recursive: true }).catch(() => []))
      .filter((path) => pattern.test(path))
      .map((path) => join(folder.home, 'training', path));
  const rollouts = () => stored(/entries\/rollout-.*rollout.json$/);
  await killWhen('policy', async (events) => events.some(({ step }) => step === 2) && (await rollouts()).length > 1);
  const untaken = await Promise.all((await rollouts()).map((path) => readJson(path)));
  await killWhen('scores', anItem);

  finished = await folder.run();
  expect(finished.status).toBe('done');
  const events = await folder.events();
  const items = events.flatMap(({ event, stage, item }) => (event === 'item' ? [`${stage} ${item}`] : []));
  expect(items).toEqual([...new Set(items)]);
  for (const stage of ['warm', 'policy'])
    expect(events.filter((event) => event.stage === stage && event.step === 1 && event.metrics.episodes)).toHaveLength(
      1,
    );
  const trainedOn = (await Promise.all((await stored(/step-.*episodes.jsonl$/)).map((path) => jsonLines(path)))).flat();
  expect(untaken).not.toEqual([]);
  for (const { group, member, episode } of untaken)
    expect(trainedOn.filter((line) => line.group === group && line.member === member)).toMatchObject([episode]);
  expect(await folder.containers()).toEqual([]);
});

test('SFT teaches the format, and DPPO moves the policy toward the rewarded answer', async () => {
  const { warm, policy, scores } = finished.stages;
  expect(warm.metrics).toMatchObject({ steps: 150, episodes: 6 });
  // The assistant's bytes and its end-of-turn tokens, and none of the prompt or the observation.
  expect(warm.metrics.trained_tokens).toBe(
    150 * 6 * ('<command>touch a</command>'.length + '<action>done</action>'.length + 2),
  );
  expect(policy.metrics.steps_with_advantages).toBeGreaterThan(0);
  const [sft, rl] = ['warm', 'policy'].map((model) => scores.metrics[model].a);
  expect(sft.mean_reward).toBeGreaterThan(0);
  expect(rl.mean_reward).toBeGreaterThan(sft.mean_reward);
  expect(rl.trained_on).toBe(1);
});

test('a rollout’s logprobs agree between sampling and training', async () => {
  const steps = (await jsonLines(finished.stages.policy.dir, 'metrics.jsonl')).filter(({ groups }) => groups > 0);
  expect(steps.length).toBeGreaterThan(0);
  for (const { logprob_diff_max } of steps) expect(logprob_diff_max).toBeLessThan(1e-3);
});

test('editing the rl stage reruns only it and what follows; a shaped reward trains but does not score', async () => {
  await folder.write({
    'reward.ts': `import type { Reward } from 'tmax-engine';
      export default (({ reward }) => -10 * reward) satisfies Reward;`,
  });
  const seen = (await folder.events()).length;
  const edits = ['reward=./reward.ts', 'async_steps=1', 'temperature=0.9'].flatMap((edit) => [
    '--set',
    `stages.policy.${edit}`,
  ]);
  const { stages } = await folder.run(...edits);
  expect(Object.keys(stages).filter((name) => !stages[name].reused)).toEqual(['policy', 'scores']);
  expect(
    (await folder.events()).slice(seen).filter(({ stage, event }) => stage === 'scores' && event === 'item'),
  ).toHaveLength(16);

  const steps = await jsonLines(stages.policy.dir, 'metrics.jsonl');
  expect(steps[0].mean_reward).toBeGreaterThan(0);
  expect(steps[0].mean_shaped_reward).toBeCloseTo(-10 * steps[0].mean_reward);
  expect(Math.max(...steps.map(({ max_staleness }) => max_staleness))).toBeLessThanOrEqual(1);
  const { warm, policy } = stages.scores.metrics;
  expect(policy.a.mean_reward).toBeGreaterThanOrEqual(0);
  expect(policy.a.mean_reward).toBeLessThan(warm.a.mean_reward);
});

test('sequences keep to max_sequence_tokens, episodes to max_context_tokens, and the untrained model scores 0', async () => {
  const edits = [
    'policy=null',
    'warm.epochs=1',
    'warm.max_sequence_tokens=40',
    'scores.models=[base]',
    'scores.suites.a.attempts=4',
    'scores.suites.cramped={tasks: target, attempts: 1, max_context_tokens: 50, allow_trained_on: true}',
  ];
  const { stages } = await folder.run(...edits.flatMap((edit) => ['--set', `stages.${edit}`]));
  expect(stages.warm.metrics).toMatchObject({ truncated: 6, tokens: 6 * 40 });
  expect(stages.scores.metrics.base.a).toMatchObject({ mean_reward: 0, trained_on: 0 });
  const { stop, usage } = (await folder.episodes(stages.scores)).find(({ suite }) => suite === 'cramped');
  expect([stop, usage.prompt_tokens + usage.completion_tokens <= 50]).toEqual(['context_limit', true]);
});
