import fc from 'fast-check';
import { expect, test } from 'vitest';
import { valuesOn } from '../engine/analysis/axes.ts';
import { commandKinds } from '../engine/analysis/commands.ts';
import { balance, tierOf } from '../engine/analysis/measures.ts';
import { profile } from '../engine/analysis/profile.ts';
import { WordRuns } from '../engine/analysis/word-runs.ts';
import { range, tally } from '../engine/collections.ts';
import { corpus, csvIn, namesIn } from './support/corpus.ts';
import { project } from './support/project.ts';

const RUN = 'one two three four five six seven eight nine ten eleven twelve thirteen';
const numbered = (prefix, count, metadata) =>
  Object.fromEntries(range(count).map((at) => [`${prefix}${at}`, [`Do ${prefix} number ${at}.`, metadata]]));

test('filter and combine choose tasks, and say why the others went', async () => {
  const from = (tasks, settings) => ({ uses: 'filter', tasks, ...settings });
  const shares = { train: 3, test: 1 };
  const stages = {
    ...Object.fromEntries(['old', 'new', 'bench'].map((name) => [name, { uses: 'import', from: name }])),
    drawn: { uses: 'generate', count: 1 },
    all: { uses: 'combine', tasks: ['old', 'new'] },
    roomy: { uses: 'combine', tasks: ['old', 'new'], mode: 'balanced', total: 20 },
    tight: { uses: 'combine', tasks: ['old', 'new'], mode: 'balanced', total: 8 },
    picked: from('all', { axes: { task_complexity: ['short', 'complex'] }, not_axes: { tags: 'slow' } }),
    misspelt: from('all', { axes: { task_complexty: 'short' } }),
    mixed: { uses: 'combine', tasks: ['drawn', 'bench'] },
    proven: from('mixed', { gates: ['solution_passes'] }),
    clean: from('old', { decontaminate: { against: 'bench' } }),
    train: from('all', { split: { shares, keep: 'train' } }),
    test: from('all', { split: { shares, keep: 'test' } }),
    old_test: from('old', { split: { shares, keep: 'test' } }),
    // With the lots of the first round, these would be empty and would hold all 6 intricate tasks.
    nested: from('train', { split: { shares: { dev: 1, train: 3 }, keep: 'dev' } }),
    pool: { uses: 'import', from: 'pool' },
    topped_up: { uses: 'combine', tasks: ['old', 'pool'], mode: 'balanced', total: 20 },
    pilot: from('topped_up', { sample: 10 }),
    five: from('all', { sample: 5 }),
    nine: from('all', { sample: 9 }),
    reseeded: from('all', { sample: 9, seed: 1 }),
    rest: from('all', { without: ['nine'] }),
  };
  const twin = ['In both.', { task_complexity: 'complex' }];
  const folder = await project({
    ...corpus('old', {
      ...numbered('short', 6, { task_complexity: 'short' }),
      ...numbered('moderate', 4, { task_complexity: 'moderate' }),
      '=copied': [`Now ${RUN.toUpperCase().replaceAll(' ', '_/')}, fourteen. Stop.`, { task_complexity: 'moderate' }],
      close: [RUN.replace('thirteen', 'more'), { task_complexity: 'moderate' }],
      same: ['Old.', { task_complexity: 'short', tags: ['new', 'slow'] }],
      twin,
    }),
    ...corpus('new', {
      ...numbered('intricate', 20, { task_complexity: 'intricate' }),
      same: ['New.', { task_complexity: 'intricate' }],
      again: twin,
    }),
    ...corpus('pool', numbered('intricate', 100, { task_complexity: 'intricate' })),
    ...corpus('bench', { source: [`Count: ${RUN} fourteen fifteen.`] }),
    'recipe.yaml': { name: 'corpus', stages },
  });
  const { stages: results } = await folder.run();
  const names = (stage) => namesIn(results[stage]);
  const kinds = async (stage) => tally((await names(stage)).map((name) => name.replace(/\d+$/, '')));

  const all = await names('all');
  expect(results.all.metrics).toEqual({ tasks: 35, from_old: 14, from_new: 21, duplicates: 1 });
  expect(all).toEqual(expect.arrayContaining(['old-same', 'new-same', 'twin']));
  expect(results.roomy.metrics).toMatchObject({ tasks: 20, from_old: 14, from_new: 6 });
  const tight = await kinds('tight');
  expect(results.tight.metrics).toMatchObject({ tasks: 8, from_old: 8 });
  expect([tight.twin, (tight.short ?? 0) + (tight['old-same'] ?? 0)]).toEqual([1, 4]);

  expect(await kinds('picked')).toEqual({ short: 6, twin: 1 });
  expect(results.misspelt.error).toContain('did you mean "task_complexity"');
  expect(await names('proven')).toEqual(await names('drawn'));

  expect(await csvIn(results.clean, 'dropped.csv')).toEqual([
    { task: "'=copied", criterion: 'decontaminate', stage: 'bench', match: 'source', evidence: `${RUN} fourteen` },
  ]);
  expect(await csvIn(results.clean, 'contamination.csv')).toEqual([
    { suite: 'bench', words: 13, tasks: 14, contaminated: 1, rate: 1 / 14, window_hits: 2, windows: 5 },
  ]);

  const [train, held, nine] = await Promise.all(['train', 'test', 'nine'].map(names));
  expect([...train, ...held].sort()).toEqual(all.toSorted());
  expect(held.length).toBeGreaterThan(0);
  expect(train.length).toBeGreaterThan(held.length);
  const old = (await names('old')).map((name) => name.replace('same', 'old-same'));
  expect(await names('old_test')).toEqual(
    old.filter((name) => held.includes(name)).map((name) => name.replace('old-', '')),
  );
  expect((await names('nested')).length).toBeGreaterThan(0);
  expect((await kinds('pilot')).intricate).toBeLessThan(6);
  expect(nine).toHaveLength(9);
  expect(nine).toEqual(expect.arrayContaining(await names('five')));
  expect(await names('reseeded')).not.toEqual(nine);
  expect(await names('rest')).toEqual(all.filter((name) => !nine.includes(name)));
});

test('word runs are found exactly where comparing every window finds them', () => {
  const text = fc
    .array(fc.constantFrom('a', 'B', 'ab', '7', ' ', ' ', '_', '\n', 'é', 'İ'), { maxLength: 60, size: 'max' })
    .map((parts) => parts.join(''));
  const windowsOf = (source, size) => {
    const words = source
      .toLowerCase()
      .split(/[^a-z0-9]+/)
      .filter(Boolean);
    return range(Math.max(0, words.length - size + 1)).map((at) => words.slice(at, at + size).join(' '));
  };
  fc.assert(
    fc.property(fc.array(text, { maxLength: 4 }), text, fc.integer({ min: 1, max: 4 }), (documents, query, size) => {
      const known = new Set(documents.flatMap((document) => windowsOf(document, size)));
      const windows = windowsOf(query, size);
      const { longest, ...counts } = new WordRuns(documents, size).overlap(query);
      expect(counts).toEqual({ windows: windows.length, hits: windows.filter((window) => known.has(window)).length });
      expect(longest !== undefined).toBe(counts.hits > 0);
      for (const source of longest ? [query, documents[longest.document]] : [])
        expect(windowsOf(source, longest.words.length)).toContain(longest.words.join(' '));
    }),
    { seed: 1, numRuns: 300 },
  );
});

test('an episode counts once, whatever copies its task or its tags have', () => {
  const values = [valuesOn({ tags: ['git', 'git'] }, 'tags')];
  const tasks = ['a', 'b', 'c'].map((name) => ({ name, digest: 'same', values }));
  const episodes = ['b', 'renamed'].map((task) => ({ task, digest: 'same', outcome: { kind: 'graded', reward: 1 } }));
  const { summary } = profile({ name: 'copies', tasks, model_labelled: [] }, ['tags'], [1], [{ episodes }]);
  expect(summary.axes.tags.values).toEqual([{ value: 'git', tasks: 3 }]);
  expect(summary.runs[0]).toMatchObject({ tasks: 2, episodes: 2, by_axis: { tags: [{ episodes: 2 }] } });
});

test('balance and tiers follow the paper', () => {
  expect([balance([], 9), balance([5], 4), balance([3, 3], 4)]).toEqual([0, 0.25, 0.5]);
  expect(balance([2, 1, 1], 3)).toBeCloseTo(2 ** 1.5 / 3, 12);
  const rates = [[], [0.39], [0, 0.39], [0.39, 0.4], [0.4], [0.6, 1], [0.8]];
  expect(rates.map(tierOf)).toEqual([undefined, 'frontier', 'frontier', 'advanced_plus', 'advanced', 'core', 'easy']);
});

test.each([
  ['cd /app && ls -la | grep "a; rm b" # rm; it', 'shell_nav shell_nav text_proc'],
  ["cat > fix.py <<'END'\nimport os; rm = 1\nit's\nEND\npython3.11 fix.py 2>&1", 'code_write code_run'],
  ['echo a >>notes.txt; cat x 2>/dev/null; echo done', 'file_write file_read other'],
  ['A=1 sudo timeout 5 python3 -m pip install x || ./run \\\n --fast', 'pkg_install code_run'],
  ['for f in *; do if [ -f $f ]; then sqlite3 db; fi; done', 'verify db'],
  ['echo "never closed; rm x', 'other'],
])('the command mix of %j', (script, kinds) => expect(commandKinds(script).join(' ')).toBe(kinds));
