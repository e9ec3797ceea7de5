import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Store } from '../../engine/store/store.ts';
import { Workspace } from '../../engine/store/workspace.ts';
import { childrenOf, eventually, project, task, tinyModel } from '../support/project.ts';
import { pipeline, solver } from '../support/tiny-training.ts';

const recipe = (stages) => ({
  'recipe.yaml': { name: 'faults', sandbox: { concurrency: 2 }, models: { base: tinyModel() }, stages },
});
const messages = [
  { role: 'user', content: 'Go.' },
  { role: 'assistant', content: 'No.' },
];
const rows = { 'rows.jsonl': `${JSON.stringify({ messages })}\n` };
const sft = { uses: 'sft', model: 'base', episodes: { file: './rows.jsonl' }, precision: 'float32' };
const workspaces = ({ home }) => readdir(join(home, 'training'));
const reaches = (folder, least) =>
  eventually(async () => (await folder.events()).some(({ step }) => step >= least)).toBe(true);

test('a crash after progress uses up no try, and a stage that is taken over does not take its workspace back', async () => {
  const folder = await project({
    ...rows,
    ...recipe({ warm: { ...sft, epochs: 10_000 } }),
    'temporal.config.ts': 'export const retry = { attempts: 1 };',
  });
  const running = folder.tmax('run', 'recipe.yaml', '--json');
  await reaches(folder, 2);
  process.kill((await childrenOf(running.pid)).find(({ command }) => command.includes('tmax_learner')).pid, 'SIGKILL');
  await eventually(async () => (await folder.events()).some(({ event }) => event === 'retry')).toBe(true);
  await reaches(folder, (await folder.events()).findLast(({ step }) => step).step + 1);

  await Workspace.claim(new Store(folder.home), `training/${(await workspaces(folder))[0]}`);
  expect(JSON.parse((await running).stdout).stages.warm.error).toContain('Another run has taken over');
});

test('stages of one run that differ only in what they keep train side by side', async () => {
  const folder = await project({
    ...rows,
    ...recipe({ warm: { ...sft, epochs: 2, sweep: { save_every: [1, 2] } } }),
    'temporal.config.ts': 'export const slots = { gpus: 2 };',
  });
  const { status, stderr } = await folder.run();
  expect(status, stderr).toBe('done');
  expect(await workspaces(folder)).toHaveLength(2);
});

test('a broken task among good ones is no outage, and a batch that fails the mismatch check is not kept', async () => {
  const folder = await project({
    ...task('good'),
    ...task('broken', { files: { 'task.toml': '', 'environment/Dockerfile': 'FROM scratch\nRUN ["/missing"]\n' } }),
    'prompts.yaml': pipeline()['prompts.yaml'],
    'rank.ts': 'export default ({ member }) => member;',
    ...recipe({
      mine: { uses: 'import', from: './tasks' },
      policy: {
        ...{ uses: 'rl', model: 'base', tasks: 'mine', ...solver, max_steps: 1, max_tokens: 12, unsubmitted: 'zero' },
        ...{ steps: 1, group_size: 2, groups_per_step: 16, async_steps: 0, reward: './rank.ts' },
        // Rounding alone passes this. In bfloat16, sampling and training can agree to the last bit.
        ...{ precision: 'float32', max_logprob_mismatch: 1e-12 },
      },
    }),
  });
  const { stages, stderr } = await folder.run();
  expect(stages.policy.error, stderr).toContain('over max_logprob_mismatch');
  const events = (await folder.events()).map(({ event }) => event);
  expect(events).toContain('lost');
  expect(events).not.toContain('hold');
  const [key] = await workspaces(folder);
  expect(await readdir(join(folder.home, 'training', key, 'writer-1', 'entries'))).toEqual([]);
});
