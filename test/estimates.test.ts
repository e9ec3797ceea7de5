import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commands } from './support/model-server.mjs';
import { project, serve, solving, task, tinyModel } from './support/project.ts';

const price = { input_per_million: 2, output_per_million: 10 };
const planOf = async (folder, ...args) =>
  JSON.parse((await folder.tmax('plan', 'recipe.yaml', '--json', ...args)).stdout);

test('a plan estimates every stage from the recipe alone, and says what it cannot know', async () => {
  const free = { provider: 'openai', model: 'free' };
  const folder = await project({
    'tasks.zip': '',
    'recipe.yaml': {
      name: 'costly',
      models: { paid: { ...free, model: 'paid', price }, free, base: tinyModel() },
      stages: {
        corpus: { uses: 'generate', model: 'paid', count: 100, max_cost_usd: 5 },
        few: { uses: 'filter', tasks: 'corpus', sample: 10 },
        traces: { uses: 'solve', tasks: 'few', model: 'paid', attempts: 4, max_steps: 2 },
        unpriced: { uses: 'solve', tasks: 'few', model: 'free', attempts: 1 },
        policy: { uses: 'rl', model: 'base', tasks: 'few', steps: 3, group_size: 2, groups_per_step: 5, max_steps: 1 },
        packed: { uses: 'import', from: './tasks.zip' },
        scores: { uses: 'evaluate', models: ['paid'], suites: { packed: { tasks: 'packed' } } },
      },
    },
  });
  const { stages, estimate } = await planOf(folder);
  // Two turns: 1,500 tokens, and then those with a reply of 400 and an observation of 330.
  expect(stages.traces.estimate).toMatchObject({
    calls: 80,
    prompt_tokens: 40 * 3730,
    completion_tokens: 40 * 800,
    basis: 'assumed',
  });
  expect(stages.traces.estimate.cost_usd).toBeCloseTo((40 * (3730 * 2 + 800 * 10)) / 1e6, 9);
  expect(stages).toMatchObject({
    corpus: { estimate: { calls: 879, cost_usd: 5 } },
    unpriced: { estimate: { calls: 160, cost_usd: null, unpriced: ['free'] } },
    policy: { estimate: { calls: 30, cost_usd: 0 } },
    scores: { estimate: { calls: null, cost_usd: null } },
  });
  expect(stages.policy.estimate.disk_bytes).toBeGreaterThan(
    6 * (await stat(join(tinyModel().model, 'model.safetensors'))).size,
  );
  expect(estimate.cost_usd).toBeNull();

  const { stdout } = await folder.tmax(
    'plan',
    'recipe.yaml',
    '--set',
    'stages.unpriced=null',
    '--set',
    'budget_usd=5.5',
  );
  expect(stdout).toMatch(/^traces +solve +run after few +80 +149k +32k +\$0.618 +954 kB$/m);
  expect(stdout).toMatch(
    /packed, scores: The number of tasks.*comes to \$5.62: the run would stop at its budget of \$5.50/s,
  );
});

test('once there are episodes, the estimate is what more of them really take', async () => {
  const server = await serve(commands('ls', 'echo 42 >/app/answer'));
  const folder = await project({ ...task('a'), ...solving({ ...server.model, price }) });
  const { usage, cost_usd } = (await folder.run()).stages.solved.metrics;
  const times = (n) => ({
    calls: n * server.requests.length,
    prompt_tokens: n * usage.prompt_tokens,
    completion_tokens: n * usage.completion_tokens,
    cost_usd: expect.closeTo(n * cost_usd, 9),
    basis: 'measured',
  });
  expect(await planOf(folder)).toMatchObject({
    estimate: { calls: 0, cost_usd: 0 },
    spent_usd: expect.closeTo(cost_usd, 9),
  });
  expect((await folder.plan('--set', 'stages.solved.attempts=4')).solved.estimate).toMatchObject(times(3));
  // The first run is now a pilot: this stage's own items cannot be known until the import has run.
  await folder.write(task('b'));
  expect((await folder.plan()).solved).toMatchObject({ action: 'wait', estimate: times(2) });
});
