import { join } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { openTracker } from '../engine/tracking/tracker.ts';
import { project } from './support/project.ts';
import { wandbServer } from './support/wandb-server.ts';

afterEach(() => vi.unstubAllEnvs());

async function serve(fault, env = {}) {
  const server = await wandbServer(fault);
  for (const [name, value] of Object.entries({ ...server.env, ...env })) vi.stubEnv(name, value);
  return server.runs;
}

/** Logs `[step, loss]` pairs, and gives the warnings. */
async function track(steps, { settings = { wandb: { project: 'my project' } }, succeeds = true, ...run } = {}) {
  const warnings = [];
  const warn = (detail) => warnings.push(detail);
  await using tracker = await openTracker(settings, {
    id: 'abc',
    name: 'paper/policy',
    config: { steps: 5 },
    history: [],
    warn,
    ...run,
  });
  for (const [step, loss] of steps) tracker.log(step, { loss, undefined_ratio: Number.NaN });
  if (succeeds) tracker.succeeded();
  return warnings;
}

const losses = (...values) => values.map((loss, index) => [index + 1, loss]);
const curve = (runs) => runs['me/my project/abc'].history.map((row) => [row._step, row.loss]);

test('a resumed stage continues its W&B run, with no step doubled or missing', async () => {
  const runs = await serve();
  await track(losses(9, 8), { succeeds: false });
  expect(runs['me/my project/abc']).toMatchObject({ state: 'failed', config: '{"steps":{"value":5}}' });

  await track([[2, 8.5]], { history: [{ step: 1, loss: 9 }], succeeds: false });
  await track([[4, 6]], { history: losses(9, 8.5, 7).map(([step, loss]) => ({ step, loss })) });
  expect(curve(runs)).toEqual(losses(9, 8, 7, 6));
  expect(Object.values(runs)).toMatchObject([{ state: 'finished', displayName: 'paper/policy', summary: { loss: 6 } }]);
});

test('W&B gets each step once through a rate limit and a lost reply', async () => {
  const faults = [429, 'drop'];
  const runs = await serve((request) => (request.files ? faults.shift() : undefined));
  const steps = losses(...Array.from({ length: 2500 }, (_, index) => index));
  expect(await track(steps)).toEqual([expect.stringContaining('later: status 429')]);
  expect(curve(runs)).toEqual(steps);
});

test('a key that W&B refuses is a warning, and a missing one is an error', async () => {
  await serve(undefined, { WANDB_API_KEY: 'wrong' });
  expect(await track(losses(1))).toEqual([expect.stringContaining('no more steps: status 401')]);
  vi.stubEnv('WANDB_API_KEY', '');
  await expect(track([])).rejects.toThrow('WANDB_API_KEY');
});

test('a folder that TensorBoard cannot be written to is one warning', async () => {
  const { root } = await project({ file: '' });
  const warnings = await track(losses(2, 1), { settings: { tensorboard: true }, folder: join(root, 'file') });
  expect(warnings).toEqual([expect.stringContaining('ENOTDIR')]);
});
