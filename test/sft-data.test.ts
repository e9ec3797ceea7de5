import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { ChatFormat } from '../engine/models/chat-format.ts';
import { Random } from '../engine/random.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { Store } from '../engine/store/store.ts';
import { Mixture } from '../engine/training/data/mixture.ts';
import { select } from '../engine/training/data/selection.ts';
import { Demonstrations } from '../engine/training/demonstrations.ts';
import { hubServer, parquet } from './support/hub-server.ts';
import { project, tinyModel } from './support/project.ts';
import { HERMES_TEMPLATE } from './support/qwen-like.ts';

const lines = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join('');
const chat = (answer, more = {}) => ({
  messages: [
    { role: 'user', content: 'Go.' },
    { role: 'assistant', content: answer },
  ],
  ...more,
});

async function opened(folder, settings) {
  const warm = { uses: 'sft', model: 'base', ...settings };
  await folder.write({ 'recipe.yaml': { name: 'data', models: { base: tinyModel() }, stages: { warm } } });
  const [{ settings: resolved }] = (await loadRecipe({ recipe: join(folder.root, 'recipe.yaml') })).stages;
  const mixture = new Mixture(resolved.data, { store: new Store(folder.home), seed: 1 });
  const chosen = await mixture.open(new AbortController().signal);
  const rows = [];
  for await (const row of chosen.conversations()) rows.push(row);
  return { ...resolved, identity: mixture.identity, chosen, rows, answers: rows.map((row) => row.messages[1].content) };
}

test('rows mean the same in each form and file format that people save them in', async () => {
  const bash = { name: 'bash', description: 'Runs.', parameters: { properties: { command: { type: 'string' } } } };
  const tools = [{ type: 'function', function: bash }];
  const call = { id: 'call_1_0', type: 'function', function: { name: 'bash', arguments: '{"command":"ls"}' } };
  const messages = [
    { role: 'user', content: 'Héllo\u2028🙂' },
    { role: 'assistant', content: '', reasoning_content: 'Hmm.', tool_calls: [call] },
    { role: 'tool', content: 'a\r\nb', tool_call_id: 'call_1_0' },
  ];
  const padded = { tool_calls: null, reasoning: null };
  const transformers = {
    tools: [{ ...bash, parameters: { properties: { ...bash.parameters.properties, path: null } } }],
    messages: [
      { ...padded, role: 'user', content: ['Héllo\u2028', '🙂'].map((text) => ({ type: 'text', text })) },
      {
        role: 'assistant',
        reasoning: 'Hmm.',
        tool_calls: [{ name: 'bash', arguments: { command: 'ls', path: null } }],
      },
      { ...padded, role: 'tool', content: 'a\r\nb' },
    ],
  };
  const legacy = {
    functions: [bash],
    conversations: [
      { from: 'Human', value: messages[0].content },
      { from: 'gpt', value: null, thinking: 'Hmm.', function_call: call.function },
      { from: 'function', value: 'a\r\nb' },
    ],
  };
  const asText = { messages: JSON.stringify(messages), tools: JSON.stringify(tools) };
  const forms = [{ messages, tools }, transformers, legacy, asText];
  const folder = await project({
    'a.jsonl': `\ufeff${lines(forms).replaceAll('\n', '\r\n\r\n').trimEnd()}`,
    'a.jsonl.gz': gzipSync(lines(forms)),
    'a.json': `\ufeff${JSON.stringify(forms, null, 2)}`,
    'a.lines.JSON': lines(forms),
    'a.parquet': parquet([asText, asText, asText], { rowGroupSize: 2 }),
  });
  const { rows } = await opened(folder, { episodes: { file: 'a.*' } });
  expect(rows).toEqual(Array(4 * 4 + 3).fill({ messages, tools }));
});

test('a mixture takes its amount of each source after that source’s filters, and a dataset stays pinned', async () => {
  const hub = await hubServer();
  const card = '---\nconfigs:\n- { config_name: a, data_dir: a }\n- { config_name: b, data_dir: b }\n---';
  const shard = (name, reward) => parquet([0, 1].map((row) => chat(`${name}${row}`, { reward, task: name })));
  const revision = hub.put('datasets/lab/traces', {
    'README.md': card,
    'a/train.parquet': shard('other config', 1),
    'b/train.parquet': shard('other split', 1),
    'b/test-0.parquet': shard('x', 1),
    'b/test-1.parquet': shard('failed', 0),
    'b/test-2.parquet': shard('y', '1.0'),
  });
  hub.put('datasets/lab/traces', { 'b/test-0.parquet': shard('newer', 1) });
  const folder = await project({ 'mine.jsonl': lines([chat('m'), chat('n')]) });
  for (const [name, value] of Object.entries(hub.env(folder))) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());

  const settings = {
    keep: 'passed',
    episodes: [
      { dataset: 'lab/traces', revision, config: 'b', split: 'test', max_per_task: 1 },
      { file: 'mine.jsonl', keep: 'all', fraction: 2 },
    ],
  };
  const { answers, identity } = await opened(folder, settings);
  expect(answers.join(' ')).toMatch(/^x[01] y[01] m n m n$/);
  await folder.write({ 'mine.jsonl': lines([chat('m')]) });
  expect((await opened(folder, settings)).identity).not.toEqual(identity);
  expect(hub.requests.filter((request) => request.includes('/resolve/'))).toHaveLength(3);
});

test('a selection meets every filter, its cap and its amount, and repeats episodes evenly', async () => {
  const some = (value) => fc.option(value, { nil: undefined });
  const episode = fc.record({
    turns: fc.nat(4),
    reward: fc.constantFrom(0, 0.5, 1),
    stop: fc.constantFrom('submitted', 'step_limit'),
    task: fc.constantFrom('a', 'b', 'c'),
  });
  const settings = fc.record({
    keep: some(fc.constantFrom('all', 'passed')),
    only_submitted: some(fc.boolean()),
    min_turns: some(fc.integer({ min: 1, max: 2 })),
    max_turns: some(fc.integer({ min: 2, max: 4 })),
    max_per_task: some(fc.integer({ min: 1, max: 3 })),
    count: some(fc.integer({ min: 1, max: 50 })),
  });
  const holds = fc.asyncProperty(
    fc.array(episode, { maxLength: 40, size: 'max' }),
    settings,
    async (all, selection) => {
      const { keep, only_submitted, min_turns = 1, max_turns = 4, max_per_task = 99, count } = selection;
      const usable = all
        .filter(({ turns }) => turns >= min_turns && turns <= max_turns)
        .filter(({ reward, stop }) => (keep !== 'passed' || reward === 1) && (!only_submitted || stop === 'submitted'));
      const choosing = select('it', all, selection, new Random(1));
      if (usable.length === 0)
        return void (await expect(choosing).rejects.toThrow(`None of the ${all.length} episodes of it`));
      const chosen = (await choosing).map((index) => all[index]);
      const distinct = [...new Set(chosen)];
      const ofEachTask = (episodes) =>
        ['a', 'b', 'c'].map((task) => episodes.filter((one) => one.task === task).length);
      const available = ofEachTask(usable).reduce((total, size) => total + Math.min(size, max_per_task), 0);
      const uses = distinct.map((one) => chosen.filter((other) => other === one).length);
      expect(distinct.every((one) => usable.includes(one))).toBe(true);
      expect([chosen.length, distinct.length]).toEqual([count ?? available, Math.min(count ?? available, available)]);
      expect(Math.max(...ofEachTask(distinct))).toBeLessThanOrEqual(max_per_task);
      expect(Math.max(...uses) - Math.min(...uses)).toBeLessThanOrEqual(1);
    },
  );
  await fc.assert(holds, { seed: 1 });
});

const good = lines([chat('a')]);
const image = { role: 'user', content: [{ type: 'image_url', image_url: {} }] };
test.each([
  [{ file: 'a.jsonl' }, `${good}\n{"messages": [`, 'a.jsonl, line 3: is not JSON'],
  [
    { file: 'a.jsonl' },
    lines([{ text: 'a' }]),
    /recipe.yaml:\d+: stages.warm.episodes.file: .*line 1: has no "messages"/,
  ],
  [{ file: 'a.jsonl' }, lines([{ messages: [{ role: 'bot' }] }]), 'messages[0] has the role "bot"'],
  [{ file: 'a.jsonl' }, lines([{ messages: [image] }]), 'messages[0] holds something other than text'],
  [{ file: 'a.jsonl' }, lines([chat('a', { tools: ['bash'] })]), 'tools[0] must be a map'],
  [{ file: 'a.jsonl' }, Buffer.from(good, 'utf16le'), 'line 1: is not JSON'],
  [{ file: 'a.jsonl' }, Buffer.from(lines([chat('é')]), 'latin1'), 'line 1, is not UTF-8'],
  [{ file: 'a.jsonl' }, '', 'None of the 0 episodes of a.jsonl'],
  [{ file: 'a.jsonl', keep: 'passed' }, good, '1 with no "reward" for keep: passed'],
  [{ file: 'a.jsonl', max_per_task: 1 }, good, 'max_per_task needs a "task"'],
  [{ file: 'a.jsonl', fraction: 1e9 }, good, 'more than the limit of 20000000 episodes'],
  [{ file: 'a.jsonl', count: 1, fraction: 1 }, good, 'has both count and fraction'],
  [{ file: 'a.jsonl', split: 'test' }, good, 'has split, which is only for a dataset'],
  [{ file: 'a.jsonl', from: 'traces' }, good, 'needs exactly one of from, file, dataset'],
  [{ file: 'a.jsonl.gz' }, gzipSync(good).subarray(0, 20), 'cannot be read as gzip'],
  [{ file: 'a.parquet' }, good, 'cannot be read as Parquet'],
  [{ file: 'a.csv' }, good, 'is not a .jsonl, .jsonl.gz, .json or .parquet file'],
  [{ file: '*.jsonl' }, undefined, 'matches no file'],
])('the source %j is refused with its cause (%#)', async (source, content, message) => {
  const folder = await project(content === undefined ? {} : { [source.file]: content });
  await expect(opened(folder, { episodes: source })).rejects.toThrow(message);
});

test('each epoch has every episode once, a step is the same after a restart, and long ones are cut or dropped', async () => {
  const context = chat('unlearnt');
  context.messages = [context.messages[0], { ...context.messages[1], weight: 0 }, ...chat('e').messages];
  const folder = await project({
    'a.jsonl': lines([...[...'abcd', 'f'.repeat(99)].map((text) => chat(text)), context]),
  });
  const settings = { episodes: { file: 'a.jsonl' }, batch_size: 4, max_sequence_tokens: 70 };
  const { chosen, batching } = await opened(folder, settings);
  const format = await ChatFormat.load(tinyModel().model);
  const learnt = async (steps, more = {}) => {
    await using source = new Demonstrations(chosen, { ...batching, ...more }, 1, format);
    expect(source.steps).toBe(4);
    const sequences = [];
    for (const step of steps) sequences.push(...(await source.batch(step)).sequences);
    return sequences.map(({ tokens, mask }) => format.decode([tokens[mask.indexOf(1)]])).join('');
  };
  const all = await learnt([1, 2, 3, 4]);
  const epochs = [all.slice(0, 6), all.slice(6)];
  expect(epochs.map((epoch) => [...epoch].sort().join(''))).toEqual(['abcdef', 'abcdef']);
  expect(epochs[0]).not.toBe(epochs[1]);
  expect(await learnt([4])).toBe(all.slice(-2));
  expect(await learnt([1, 2, 3, 4], { overlong: 'drop' })).toBe(all.replaceAll('f', ''));
});

test('a row that the template refuses is counted, and a first batch of them fails with its reason', async () => {
  const odd = { messages: [...chat('a').messages, { role: 'system', content: 'Late.' }, ...chat('b').messages] };
  const folder = await project({ 'odd.jsonl': lines([odd]), 'plain.jsonl': good });
  await cp(tinyModel().model, join(folder.root, 'model'), { recursive: true });
  await folder.write({ 'model/chat_template.jinja': HERMES_TEMPLATE });
  const format = await ChatFormat.load(join(folder.root, 'model'));
  const firstBatch = async (file) => {
    const { chosen, batching } = await opened(folder, { episodes: { file }, epochs: 1 });
    return new Demonstrations(chosen, batching, 1, format).batch(1);
  };
  expect(await firstBatch('*.jsonl')).toMatchObject({ sequences: [{}], metrics: { refused_by_template: 1 } });
  await expect(firstBatch('odd.jsonl')).rejects.toThrow('A system message comes first.');
});
