import { readdir } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { commands } from './support/model-server.mjs';
import { project, serve, solving, task } from './support/project.ts';

const keeping = (pass_rate) => ({ uses: 'filter', tasks: 'mine', pass_rate });

test('filter keeps tasks by pass rate, and is incomplete while an episode is lost', async () => {
  let isDown = true;
  let tries = 0;
  const server = await serve((request) => {
    const name = /(\w+): write 42/.exec(request.task)[1];
    if (name === 'never' && isDown) return { status: 400, error: 'down' };
    const solves = name === 'always' || (name === 'half' && request.turn === 0 && tries++ === 0);
    return commands(solves ? 'echo 42 >/app/answer' : 'true')(request);
  });
  const recipe = solving(server.model, { attempts: 2 }, { sandbox: { concurrency: 3 } })['recipe.yaml'];
  Object.assign(recipe.stages, {
    solvable: keeping({ from: 'solved', above: 0 }),
    mixed: keeping({ from: 'solved', above: 0, below: 1 }),
  });
  const folder = await project({ ...task('always'), ...task('half'), ...task('never'), 'recipe.yaml': recipe });
  expect((await folder.run()).stages.solvable.status).not.toBe('done');

  isDown = false;
  const { stages } = await folder.run();
  expect(stages.solvable).toMatchObject({ status: 'done', metrics: { tasks: 2, dropped_by_pass_rate: 1 } });
  expect((await readdir(stages.mixed.dir)).sort()).toEqual(['dropped.csv', 'half', 'manifest.json']);
});

test('a filter that says nothing, or that nothing can meet, is refused', async () => {
  const recipe = solving(undefined, { harness: 'nop' })['recipe.yaml'];
  Object.assign(recipe.stages, {
    a: keeping(undefined),
    b: keeping({ from: 'solved' }),
    c: keeping({ from: 'solved', above: 0.5, below: 0.5 }),
    d: keeping({ from: 'mine', above: 0 }),
  });
  const { stderr } = await (await project({ ...task('one'), 'recipe.yaml': recipe })).tmax('plan', 'recipe.yaml');
  expect(stderr.split('\n')).toEqual(
    ['needs a criterion', 'needs above, below or both', 'must be less than below', 'gives tasks, not episodes'].map(
      (text) => expect.stringContaining(text),
    ),
  );
});
