import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadRecipe } from '../engine/recipe/load.ts';
import { corpus } from './support/corpus.ts';
import { project, tinyModel } from './support/project.ts';

const training = (stages, suite) => ({
  name: 'overlap',
  models: { base: tinyModel() },
  stages: {
    one: { uses: 'import', from: 'one' },
    other: { uses: 'import', from: 'other' },
    ...stages,
    scores: { uses: 'evaluate', models: ['base', 'policy'], suites: { main: suite } },
  },
});
const rl = (tasks, model = 'base') => ({ uses: 'rl', model, tasks });
const overlapping = () => ({
  ...corpus('one', { a: ['Shared.'], b: ['Own.'] }),
  ...corpus('other', { c: ['Shared.'] }),
});

test('training on evaluated tasks is refused with the recipe, where the recipe shows it', async () => {
  const folder = await project(overlapping());
  const verdict = async (stages, tasks, more = {}) => {
    await folder.write({ 'recipe.yaml': training(stages, { tasks, ...more }) });
    return loadRecipe({ recipe: join(folder.root, 'recipe.yaml') }).then(
      () => 'accepted',
      ({ message }) => message,
    );
  };
  const refused = expect.stringMatching(/^\S.*recipe.yaml:\d+: stages.scores.suites.main: "\w+" trains on tasks that/);
  const drawn = { few: { uses: 'generate', count: 5 }, many: { uses: 'generate', count: 50 } };
  const part = { uses: 'filter', tasks: 'one', sample: 1 };
  const warm = {
    traces: { uses: 'solve', tasks: 'one', harness: 'oracle' },
    warm: { uses: 'sft', model: 'base', episodes: 'traces' },
  };

  expect(await verdict({ policy: rl('one') }, 'one')).toEqual(refused);
  expect(await verdict({ policy: rl('one'), part }, 'part')).toEqual(refused);
  expect(await verdict({ policy: rl('both'), both: { uses: 'combine', tasks: ['one', 'other'] } }, 'other')).toEqual(
    refused,
  );
  expect(await verdict({ policy: rl('many'), ...drawn }, 'few')).toEqual(refused);
  expect(await verdict({ policy: rl('other', 'warm'), ...warm }, 'one')).toEqual(refused);

  expect(await verdict({ policy: rl('one') }, 'one', { allow_trained_on: true })).toBe('accepted');
  const rest = { uses: 'filter', tasks: 'many', without: 'few' };
  expect(await verdict({ policy: rl('rest'), ...drawn, rest }, 'few')).toBe('accepted');
  // These are chosen with the trained model, so training cannot wait for them.
  const tried = { uses: 'solve', tasks: 'other', model: 'policy' };
  const hard = { uses: 'filter', tasks: 'other', pass_rate: { from: 'tried', below: 1 } };
  expect(await verdict({ policy: rl('one'), tried, hard }, 'hard')).toBe('accepted');
});

test('and otherwise once the tasks are known, before any training', async () => {
  const stages = {
    own: { uses: 'filter', tasks: 'one', without: 'other' },
    warm: rl('own'),
    policy: rl('one', 'warm'),
  };
  const folder = await project({ ...overlapping(), 'recipe.yaml': training(stages, { tasks: 'other' }) });
  const { warm, policy } = (await folder.run()).stages;
  expect(warm.error).toContain('"policy" trains on the task c that this suite holds');
  expect(policy.status).toBe('cancelled');
  expect((await folder.events()).filter(({ stage, event }) => stage === 'warm' && event !== 'end')).toEqual([]);
  expect((await folder.tmax('plan', 'recipe.yaml')).exitCode).toBe(2);
});
