import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { project, task, tinyModel } from '../support/project.ts';

test('a sweep over seeds gives their mean and spread, and a longer list only adds work', async () => {
  const folder = await project({
    // Whatever the model writes is a coin toss, so scores differ from seed to seed with next to no training.
    'toss.ts': `export default {
      open: (content) => [{ role: 'user', content }],
      async respond({ content }, terminal) {
        if (content.length % 2 === 0) await terminal.run('echo 42 >/app/answer');
        return { kind: 'submit', messages: [] };
      },
    };`,
    ...task('seen'),
    ...task('other'),
    ...task('unseen', { files: { 'instruction.md': 'Put the answer where it belongs.' } }),
    'recipe.yaml': {
      name: 'seeds',
      sandbox: { concurrency: 2 },
      models: { base: tinyModel() },
      stages: {
        shown: { uses: 'import', from: 'tasks', exclude: ['unseen'] },
        target: { uses: 'import', from: 'tasks/unseen' },
        traces: { uses: 'solve', tasks: 'shown', harness: 'oracle', play_as: 'command_tags' },
        warm: {
          ...{ uses: 'sft', model: 'base', episodes: 'traces', epochs: 2, batch_size: 1, learning_rate: 1e-3 },
          sweep: { seed: [1, 2] },
        },
        scores: {
          ...{ uses: 'evaluate', models: ['base', 'warm'], harness: './toss.ts', max_tokens: 30, temperature: 1 },
          suites: { a: { tasks: 'target', attempts: 4 } },
        },
      },
    },
  });
  const { stages, status } = await folder.run();
  expect(status).toBe('done');
  const { metrics, dir } = stages.scores;
  expect(metrics.warm.a.passes).toBeGreaterThan(0);
  const variants = ['warm+seed=1', 'warm+seed=2'];
  const [one, two] = variants.map((name) => metrics[name].a.pass_at_k[1]);
  expect(metrics.warm.a).toMatchObject({
    episodes: 8,
    mean_reward: (one + two) / 2,
    seeds: { variants, mean_reward_std: expect.closeTo(Math.abs(one - two) / Math.SQRT2) },
    against: { baseline: 'base', difference: (one + two) / 2 - metrics.base.a.mean_reward },
  });

  const summary = (await folder.tmax('run', 'recipe.yaml')).stdout;
  expect(summary).toMatch(/warm: mean ± standard deviation over 2 seeds\n {2}steps 4 ± 0\n/);
  for (const text of [summary, (await folder.tmax('report', dir)).stdout])
    expect(text).toMatch(/warm +a +1 +8 +\d +0\.\d+ ± 0\.\d+ +- +[\d.]+% ± [\d.]+%/);
  const alone = JSON.parse((await folder.tmax('report', dir, '--json', '--tasks', '--model=warm', '--suite=a')).stdout);
  expect(Object.values(alone.by_task)).toMatchObject([{ episodes: 8 }]);
  await folder.tmax('report', dir, '--export', 'job');
  expect((await readdir(join(folder.root, 'job'))).filter((name) => !name.endsWith('.json'))).toHaveLength(12);

  const actions = async (...args) =>
    Object.entries(await folder.plan(...args)).flatMap(([name, { action }]) => (action === 'reuse' ? [] : [name]));
  expect(await actions('--set', 'stages.warm.sweep.seed=[3, 2, 1]')).toEqual(['warm+seed=3', 'scores']);
  expect(await actions('--fresh', 'warm')).toEqual([...variants, 'scores']);
});
