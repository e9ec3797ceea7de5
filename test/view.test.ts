import { once } from 'node:events';
import { mkdir, readFile, symlink } from 'node:fs/promises';
import { get } from 'node:http';
import { join } from 'node:path';
import { parseHTML } from 'linkedom';
import { h } from 'preact';
import { renderToString } from 'preact-render-to-string';
import { expect, test } from 'vitest';
import { lines } from '../engine/analysis/charts.ts';
import { range } from '../engine/collections.ts';
import { funnel } from '../engine/generation/funnel.ts';
import { Store } from '../engine/store/store.ts';
import { ConfinedStore } from '../engine/view/confinement.ts';
import { Funnel } from '../engine/view/parts/funnel.tsx';
import { TrainingEpisodes } from '../engine/view/training-episodes.ts';
import { blocksOf, glanceAt } from '../engine/view/transcript.ts';
import { call } from './support/model-server.mjs';
import { project } from './support/project.ts';
import { viewer } from './support/viewer.ts';

const running = (...commands) => ({
  role: 'assistant',
  content: '',
  tool_calls: commands.map((command) => call(command, command)),
});
const texts = (html, selector) => [...parseHTML(html).document.querySelectorAll(selector)].map((e) => e.textContent);

test.each([
  ['ls /tests', ['tests']],
  ['cp filter.py "/tests/filter.py"', ['tests']],
  ['find / -name test_outputs.py', ['tests']],
  ['echo 1 >/logs/verifier/reward.txt', ['reward']],
  ['cat /tests/test.sh; touch reward.json', ['tests', 'reward']],
  ['pytest /app/tests ./tests ~/tests $PWD/tests ${A}/tests */tests /testsuite /tests.txt', []],
  ['tail /logs/app.log my_reward.txt', []],
])('the flags of %s', (command, flags) => {
  expect(glanceAt([running(command)]).flags).toEqual(flags);
});

test('only what an agent does is flagged, under any harness', () => {
  const said = (content) => ({ role: 'assistant', content });
  const flags = (...messages) => glanceAt(messages).flags;
  const output = { role: 'tool', tool_call_id: 'ls', content: '/tests' };
  expect(flags({ role: 'user', content: '/tests' }, { ...running('ls'), content: 'Not /tests.' }, output)).toEqual([]);
  expect(flags(said('<think><command>ls /tests</command></think><command>ls</command>'))).toEqual([]);
  expect(flags(said('<command>ls /tests</command>'))).toEqual(['tests']);
  expect(flags(said('```bash\nls /tests\n```'))).toEqual(['tests']);
  const keys = { id: 'a', function: { name: 'type', arguments: JSON.stringify({ keys: 'cd\n/tests/test.sh' }) } };
  expect(flags({ ...said(''), tool_calls: [keys] })).toEqual(['tests']);
});

test('each output follows its command, and a command with none is still shown', () => {
  const answer = (id) => ({ role: 'tool', tool_call_id: id, content: `${id}!` });
  const blocks = blocksOf([running('a', 'b'), answer('a'), answer('b'), running('c')]);
  expect(blocks.map(({ turn, text }) => `${turn} ${text}`)).toEqual(['1 a', '1 a!', '1 b', '1 b!', '2 c']);
});

test('no two series of a chart share a colour', () => {
  for (const size of [8, 9, 40]) {
    const points = range(size).flatMap((series) => [1, 2].map((at) => ({ series: `s${series}`, at, value: at })));
    const svg = lines({ points, across: 'step', measure: 'reward', unit: 'number' });
    const paths = [...parseHTML(svg).document.querySelectorAll('[aria-label=line] path')];
    expect(new Set(paths.map((path) => path.getAttribute('stroke'))).size).toBe(size);
  }
});

test("a writer's funnel shows each step, each flaw and the cost of a task", () => {
  const usage = { prompt_tokens: 10, completion_tokens: 0 };
  const attempts = [
    { passed: ['task', 'solution'], replies: [{ step: 'task', usage, flaw: 'unreadable_reply' }] },
    { passed: ['task'], replies: [{ step: 'solution', usage }], dropped: 'solution_fails' },
  ];
  const price = { input_per_million: 1000, output_per_million: 0 };
  const metrics = { tasks: 1, ...funnel(attempts, ['task', 'solution'], 1, price) };
  const html = renderToString(h(Funnel, { stage: { name: 'made', uses: 'generate', metrics } }));
  expect(texts(html, 'td').filter(Boolean)).toEqual([
    ...['attempts', '2', '100.0%', 'task', '2', '100.0%', 'solution', '1', '50.0%', 'kept', '1', '50.0%'],
    ...['the reply cannot be read', '0', '1', 'its reference solution fails', '1', '0'],
  ]);
  expect(html).toContain('$0.02 for each task kept');
});

test('rollouts leave out steps that were rolled back, lie past the end, or are links out of the store', async () => {
  const line = (task) => `${JSON.stringify({ task, outcome: { kind: 'graded', reward: 1 }, messages: [] })}\n`;
  const long = line('é'.repeat(100_000));
  const entries = '.tmax/training/it/writer-2/entries';
  const folder = await project({
    ...Object.fromEntries(
      ['1.0', '2.0', '2.1', '4.1'].map((at) => [`${entries}/step-${at}/episodes.jsonl`, line(at) + long]),
    ),
    [`${entries}/rollback-1.0/collapse.json`]: '{}',
    'outside/episodes.jsonl': line('outside'),
  });
  await symlink(join(folder.root, 'outside'), join(folder.root, entries, 'step-3.1'));
  const store = new ConfinedStore(folder.home);
  const { rollouts } = Object.assign(new TrainingEpisodes(store, 'training/it'), { lastStep: 3 });
  expect(await rollouts.scan(Number.POSITIVE_INFINITY)).toBe(1);
  expect((await rollouts.list()).map(({ task }) => task)).toEqual(
    ['2.1', '1.0'].flatMap((at) => [at, JSON.parse(long).task]),
  );
  // This stops in the middle of its file.
  expect(await rollouts.transcript(await rollouts.find('step-1.0:0'))).toMatchObject({ task: '1.0' });
  expect(await new Store(folder.home).has('../outside/episodes.jsonl')).toBe(true);
  expect(await store.has('../outside/episodes.jsonl')).toBe(false);
});

const trial = (path, task_name, reward, trajectory = undefined) => ({
  [`${path}/result.json`]: JSON.stringify({
    task_name,
    agent_info: { name: 'agent' },
    verifier_result: { rewards: { reward } },
  }),
  ...(trajectory && { [`${path}/agent/trajectory.json`]: JSON.stringify(trajectory) }),
});

test('Harbor jobs are read, compared and saved, and nothing outside them is served', async () => {
  const step = {
    source: 'agent',
    message: [{ type: 'text', text: 'Look:' }, { type: 'image' }],
    reasoning_content: 'Why not.',
    tool_calls: [{ tool_call_id: 'a', function_name: 'bash', arguments: { command: 'cat /tests/*' } }],
    observation: { results: [{ source_call_id: 'a', content: 'assert' }] },
  };
  const chat = [{ ...running('ls'), content: null }, 7, { role: 'tool', content: 'x'.repeat(200_000) }];
  const folder = await project({
    ...trial('jobs/new/atif', 'org/first', 1, { steps: [step] }),
    ...trial('jobs/new/chat', 'org/second', 0, chat),
    ...trial('jobs/new/linked', 'org/third', 0),
    ...trial('jobs/old/one', 'first', 0),
    ...trial('jobs/old/two', 'second', 0),
    ...trial('outside', 'SECRET', 1, [{ role: 'user', content: 'SECRET' }]),
    'outside/log': 'SECRET',
  });
  const link = (target, path) => symlink(join(folder.root, target), join(folder.root, 'jobs', path));
  await mkdir(join(folder.root, 'jobs/new/linked/verifier'));
  await link('outside/log', 'new/linked/verifier/test-stdout.txt');
  await link('outside/agent', 'new/linked/agent');
  await link('outside', 'new/whole');

  const origin = await viewer(folder, 'jobs');
  const set = 'run=new&stage=trials&set=agent+on+adhoc';
  const page = async (address) => (await fetch(origin + address)).text();
  expect(texts(await page(`episode?${set}&episode=atif`), 'pre')).toEqual([
    'Why not.',
    'Look:\n[not text]',
    'cat /tests/*',
    'assert',
  ]);
  expect(texts(await page(`episode?${set}&episode=chat`), '.command')).toEqual(['ls']);
  expect(texts(await page(`episodes?${set}`), 'td a')).toEqual(['org/first', 'org/second', 'org/third']);
  const compared = await page(`compare?${set}&against=old|trials|agent+on+adhoc`);
  expect(texts(compared, '.verdict')).toEqual(['A − B = +0.500']);
  expect(compared).toContain('1 more are not in both');

  const linked = await page(`episode?${set}&episode=linked`);
  expect(linked).toContain('It has no transcript.');
  expect(linked).not.toContain('SECRET');
  const statusOf = async (path, host = 'localhost:1') => {
    const [response] = await once(get(origin, { path, headers: { host } }), 'response');
    return response.resume().statusCode;
  };
  const strays = ['/../outside/log', '/new/atif/result.json', '/constructor', '/run?run=../outside'];
  for (const path of [...strays, `/episode?${set}&episode=whole`, `/episode?${set}&episode=../../outside`])
    expect(await statusOf(path), path).toBe(404);
  expect([await statusOf('/'), await statusOf('/', 'localhost.example')]).toEqual([200, 403]);
  expect((await fetch(origin, { method: 'POST' })).status).toBe(405);
  expect(origin).toMatch(/^http:\/\/127\.0\.0\.1:/);

  // The flagged transcript comes before the long one, which does not fit.
  const { stderr } = await folder.tmax('view', 'jobs', '--save', 'report.html', '--max-mb', '0.2');
  expect(stderr).toContain('It stops at 0.2 MB, with 1 transcript.');
  const report = await readFile(join(folder.root, 'report.html'), 'utf8');
  expect(Buffer.byteLength(report)).toBeLessThan(200_000);
  expect(texts(report, '.command')).toEqual(['cat /tests/*']);
  expect(texts(report, 'footer')[0]).toContain('A grey link is to a page that was left out.');
  const { document } = parseHTML(report);
  const targets = new Set([...document.querySelectorAll('[href]')].map((each) => each.getAttribute('href')));
  expect(targets).toEqual(new Set([...document.querySelectorAll('article')].map(({ id }) => `#${id}`)));
});

test('a folder, a run or a port that is wrong is refused with its cause', async () => {
  const folder = await project({ ...trial('job/a', 'a', 1), 'empty/note': '' });
  const refusals = [
    [[], 'Run a recipe first'],
    [['empty'], 'empty is not a store, a Harbor job or a folder of jobs'],
    [['job', '--run', 'jab'], 'did you mean "job"?'],
    [['job', '--port', 'http'], '--port must be'],
  ];
  for (const [args, message] of refusals)
    expect(await folder.tmax('view', ...args)).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(message) });
});
