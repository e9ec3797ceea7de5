import { expect, test } from 'vitest';
import { commands } from './support/model-server.mjs';
import { project, serve, solving, task } from './support/project.ts';

test('a run does only the work that an edit touches', async () => {
  const server = await serve(commands());
  const files = solving(server.model, { attempts: 2, prompts: './prompts.yaml' });
  files['recipe.yaml'].stages.sound = { uses: 'solve', tasks: 'mine', harness: 'oracle' };
  const folder = await project({ ...task('a'), ...task('b'), ...files, 'prompts.yaml': 'system: Be brief.' });
  /** The tasks that the model was asked about, and the stages that ran. */
  const work = async (...args) => {
    server.requests.length = 0;
    const { status, stages } = await folder.run(...args);
    expect(status).toBe('done');
    const asked = server.requests
      .map(({ task }) => task[0])
      .sort()
      .join('');
    return [asked, ...Object.keys(stages).filter((name) => !stages[name].reused)];
  };

  const why = async (...args) => {
    const { stdout } = await folder.tmax('plan', 'recipe.yaml', ...args);
    return /Why, since the last run:\n(.*?)\n\n/s
      .exec(`${stdout}\n`)[1]
      .split(/\s*\n\s*|\s{2,}/)
      .slice(1);
  };

  expect(await work()).toEqual(['aabb', 'mine', 'solved', 'sound']);
  expect(await work()).toEqual(['']);
  expect((await folder.plan()).solved.notes[0]).toContain('known only by its name');

  await folder.write({ 'tasks/a/README.md': 'Notes.', 'prompts.yaml': '# A comment.\nsystem: Be brief.' });
  const harmless = ['name=other', 'seed=7', 'sandbox.concurrency=1', 'models.agent.base_url=http://127.0.0.1:1/v1'];
  expect(await work(...harmless.flatMap((value) => ['--set', value]))).toEqual(['']);

  // Of the edits, only the one that costs something is named.
  const edits = [...harmless.slice(1), 'stages.solved.attempts=3'].flatMap((value) => ['--set', value]);
  expect(await why(...edits)).toEqual(['solved', 'stages.solved.attempts: 2 → 3']);
  expect(await work('--set', 'stages.solved.attempts=3')).toEqual(['ab', 'solved']);

  await folder.write({ 'tasks/b/instruction.md': 'b: reworded.' });
  expect(await why()).toEqual([
    ...['mine', 'tasks changed: b'],
    ...['solved', 'stages.solved.attempts: 3 → 2', 'its input from mine is new'],
    ...['sound', 'its input from mine is new'],
  ]);
  expect(await work()).toEqual(['bb', 'mine', 'solved', 'sound']);
  expect((await folder.events()).filter(({ stage, event }) => stage === 'sound' && event === 'item')).toHaveLength(3);

  await folder.write({ 'prompts.yaml': 'system: Be thorough.' });
  expect(await why()).toEqual(['solved', 'stages.solved.prompts: ./prompts.yaml has changed']);
  expect(await work()).toEqual(['aabb', 'solved']);
  expect((await folder.plan('--set', 'models.agent.revision=v2')).solved).toMatchObject({
    action: 'run',
    pending: 4,
    causes: [{ kind: 'setting', path: 'models.agent.revision', now: 'v2' }],
  });

  const before = (await folder.run()).stages.solved.dir;
  expect(await work('--fresh', 'solved')).toEqual(['aabb', 'solved']);
  const after = (await folder.run()).stages.solved;
  expect(after.reused).toBe(true);
  expect(after.dir).not.toBe(before);
  expect(await folder.episodes({ dir: before })).toHaveLength(4);
  expect((await folder.plan('--set', 'name=other', '--fresh', 'solved')).solved).toMatchObject({ pending: 4 });
  // A fresh stage that is unfinished goes on under the same command.
  expect((await folder.plan('--set', 'stages.solved.attempts=3', '--fresh', 'solved')).solved).toMatchObject({
    pending: 2,
    causes: [{ path: 'stages.solved.attempts', before: 2, now: 3 }],
  });
});

test('copies of a task each get episodes of their own', async () => {
  const server = await serve(commands());
  const [files, toml] = [{ 'instruction.md': 'The same.' }, '[task]\nname = "lab/same"'];
  const folder = await project({
    ...task('a', { files, toml }),
    ...task('b', { files, toml }),
    ...solving(server.model),
  });
  expect((await folder.run()).stages.solved.metrics).toMatchObject({ tasks: 2, episodes: 2 });
  expect(server.requests).toHaveLength(2);
});
