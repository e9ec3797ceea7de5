import { expect, test } from 'vitest';
import { logged, statusOf } from '../support/fleet.ts';
import { commands } from '../support/model-server.mjs';
import { project, serve, solving, task } from '../support/project.ts';

const tasks = (names) => Object.assign({}, ...[...names].map((name) => task(name)));

test('budget_usd stops a run, counts every earlier try, and a higher one goes on', async () => {
  // Each reply costs a dollar. The first try of the first episode breaks off after one reply, which is still paid for.
  let failures = 1;
  const server = await serve((request) =>
    request.turn === 1 && failures-- > 0 ? { status: 500, error: 'oops' } : commands('true')(request),
  );
  const model = { ...server.model, max_retries: 0, price: { input_per_million: 100_000, output_per_million: 0 } };
  const files = solving(model, { attempts: 3 }, { budget_usd: 4, sandbox: { concurrency: 1 } });
  files['recipe.yaml'].stages.kept = { uses: 'filter', tasks: 'mine', pass_rate: { from: 'solved', below: 1 } };
  const folder = await project({ ...task('a'), ...files });
  const stopped = {
    exitCode: 1,
    stages: {
      solved: { status: 'cancelled', error: '$5 is spent, of a budget of $4. Raise budget_usd to go on.' },
      kept: { status: 'cancelled' },
    },
  };
  expect(await folder.run()).toMatchObject(stopped);
  expect(await folder.run()).toMatchObject(stopped);
  expect(await statusOf(folder)).toMatchObject({ spent_usd: 5, stages: { solved: { done: 2, total: 3 } } });
  expect(await folder.run('--set', 'budget_usd=6')).toMatchObject({ status: 'done' });
  expect(server.requests).toHaveLength(8);
  expect((await folder.run('--set', 'models.agent.price=null')).error).toContain('needs a price on the model "agent"');
});

test('bad tasks in a row do not hold up the rest, and max_lost_share tolerates them', async () => {
  const server = await serve((request) =>
    /^[abc]/.test(request.task) ? { status: 500, error: 'cursed' } : commands()(request),
  );
  const top = { max_lost_share: 0.5, sandbox: { concurrency: 1 } };
  const folder = await project({ ...tasks('abcdef'), ...solving({ ...server.model, max_retries: 0 }, {}, top) });
  expect(await folder.run('--set', 'max_outage_s=0')).toMatchObject({
    exitCode: 0,
    stages: { solved: { status: 'done', metrics: { episodes: 3, lost: 3 } } },
  });
  expect(await logged(folder, 'hold')).toEqual([]);
  expect((await folder.plan()).solved).toMatchObject({ action: 'reuse' });
  expect((await folder.plan('--set', 'max_lost_share=0.4')).solved).toMatchObject({ action: 'run', pending: 3 });
});

test('a local run whose model has never answered stops, and does not burn through its items', async () => {
  const server = await serve(() => ({ status: 502, error: 'no upstream' }));
  const model = { ...server.model, max_retries: 0 };
  const folder = await project({ ...tasks('abcdefgh'), ...solving(model, {}, { sandbox: { concurrency: 1 } }) });
  expect((await folder.run()).stages.solved).toMatchObject({
    status: 'failed',
    error: expect.stringContaining('502 no upstream'),
  });
  expect(await logged(folder, 'lost')).toHaveLength(4);
});
