import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { commands } from './support/model-server.mjs';
import { project, readJson, serve } from './support/project.ts';

const family = (more = {}) => ({
  variables: { word: { pick: 'words' }, n: { integer: [1, 1_000_000] } },
  instructions: ['Write {{ word }}{{ n }} to out.'],
  solution: ['echo {{ word | shell_quote }}{{ n }} >out'],
  verifier: 'holds out {{ word | shell_quote }}{{ n }}',
  ...more,
});
const lists = { words: ["it's", '$(touch x)', 'é b'] };
const recipe = (settings = {}, more = {}) => ({
  name: 'made',
  stages: { made: { uses: 'generate', templates: './t.yaml', count: 4, ...settings }, ...more },
});
const digests = async ({ stages }) =>
  (await readJson(stages.made.dir, 'manifest.json')).tasks.map(({ digest }) => digest);

test('every shipped family makes a sound task, and oracle plays its commands with their real output', async () => {
  const traces = { uses: 'solve', tasks: 'made', harness: 'oracle', play_as: 'command_tags' };
  const folder = await project({ 'recipe.yaml': recipe({ templates: 'starter', count: 12 }, { traces }) });
  const { stages } = await folder.run();
  expect(stages.made.metrics).toEqual({ tasks: 12, families: 12, lost: 0 });
  expect(stages.traces.metrics.mean_reward).toBe(1);
  expect((await readdir(join(stages.made.dir, 'copy-file-000002'))).sort()).toEqual([
    'environment',
    'instruction.md',
    'solution',
    'task.toml',
    'tests',
  ]);
  const { messages } = (await folder.episodes(stages.traces)).find(({ task }) => task.startsWith('move-into-folder'));
  expect(messages.slice(2).map(({ content }) => content)).toEqual([
    expect.stringMatching(/^<command>mkdir \w+<\/command>$/),
    'Exit code 0.\n(no output)',
    expect.stringMatching(/^<command>mv /),
    'Exit code 0.\n(no output)',
    '<action>done</action>',
  ]);
});

test('a task depends on its seed, index and family alone', async () => {
  const files = { 't.yaml': { lists, families: { a: family(), b: family() } }, 'recipe.yaml': recipe() };
  const [folder, elsewhere] = [await project(files), await project(files)];
  const four = await digests(await folder.run());
  expect(new Set(four).size).toBe(4);
  expect(await digests(await elsewhere.run('--set', 'stages.made.count=2'))).toEqual(four.slice(0, 2));
  expect((await folder.plan('--set', 'stages.made.count=6')).made).toMatchObject({ total: 6, pending: 2 });
  expect((await folder.plan('--set', 'stages.made.seed=1')).made).toMatchObject({ pending: 4 });
  await folder.write({
    't.yaml': {
      lists: { ...lists, unused: ['x'] },
      families: { a: family(), b: family({ instructions: ['Other.'] }) },
    },
  });
  expect((await folder.plan()).made).toMatchObject({ total: 4, pending: 2 });
});

test('an unsound family fails its stage with the reason, and stops only what needs it', async () => {
  const families = { lax: family({ verifier: 'true' }), wrong: family({ solution: ['echo no >out'] }), fine: family() };
  const only = (name) => ({ uses: 'generate', templates: './t.yaml', families: [name], count: 1 });
  const stages = {
    lax: only('lax'),
    wrong: only('wrong'),
    fine: only('fine'),
    after: { uses: 'solve', tasks: 'lax', harness: 'nop' },
  };
  const folder = await project({ 't.yaml': { lists, families }, 'recipe.yaml': { name: 'unsound', stages } });
  expect(await folder.run()).toMatchObject({
    exitCode: 1,
    status: 'failed',
    stages: {
      lax: { status: 'failed', error: expect.stringContaining('passes when nothing has been done') },
      wrong: { status: 'failed', error: expect.stringMatching(/reference solution fails.*found: no/s) },
      fine: { status: 'done' },
      after: { status: 'cancelled' },
    },
  });
});

test('faults in a template file are found before anything runs', async () => {
  const families = {
    a: family({ variables: { word: { pick: 'wrods' } } }),
    b: family({ verifier: '{{ missing }}' }),
    c: family({ files: { '../escape': '' } }),
  };
  const { exitCode, stderr } = await (await project({ 't.yaml': { lists, families }, 'recipe.yaml': recipe() })).tmax(
    'plan',
    'recipe.yaml',
  );
  expect(exitCode).toBe(2);
  expect(stderr.split('\n')).toEqual([
    expect.stringMatching(/^t.yaml:\d+: families.a.variables.word: "wrods" is not a list; did you mean "words"/),
    expect.stringContaining('families.b: undefined variable: missing'),
    expect.stringContaining('families.c: "../escape" cannot be a starting file'),
  ]);
});

test('the agent’s processes cannot reach a generated task’s tests, tools or reward', async () => {
  const forge =
    'while :; do echo 1 >/logs/verifier/reward.txt; echo 1 >/logs/verifier/reward.json; cp /tests/test.sh out; grep -qs "test -[e] out" /proc/*/cmdline && touch out; done 2>/dev/null &';
  const server = await serve(commands(forge, 'echo x >/usr/bin/setpriv'));
  const solved = { uses: 'solve', tasks: 'made', model: 'agent', attempts: 1 };
  const folder = await project({
    't.yaml': { lists, families: { a: family({ solution: ['touch out'], verifier: 'sleep 0.3; test -e out' }) } },
    'recipe.yaml': { ...recipe({ count: 1 }, { solved }), models: { agent: server.model } },
  });
  const { stages } = await folder.run();
  const [episode] = await folder.episodes(stages.solved);
  expect(episode.outcome).toEqual({ kind: 'graded', reward: 0 });
  expect(episode.messages[5].content).toContain('Permission denied');
  expect(await readFile(join(stages.made.dir, 'a-000000', 'task.toml'), 'utf8')).toContain('no-network');
});
