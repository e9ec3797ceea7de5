import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { corpus, csvIn } from './support/corpus.ts';
import { commands } from './support/model-server.mjs';
import { project, readJson, serve } from './support/project.ts';

const HOSTILE = '=cmd|"</text><script>x</script>\u0001\n,';

const trial = (task, reward) =>
  JSON.stringify({ task_name: task, agent_info: { name: 'other' }, verifier_result: { rewards: { reward } } });

test('analyze sets corpora side by side, with episodes, Harbor jobs and model labels', async () => {
  let tries = 0;
  const server = await serve((request) => {
    if (request.tools) {
      const solves = request.task.includes('Always') || (request.turn === 0 && tries++ === 0);
      return commands(solves ? 'cd /app && echo 42 >answer' : 'ls')(request);
    }
    const isListed = request.task.includes('Plain') || (request.task.includes('Slow') && request.turn > 0);
    return { content: `Because.\n<domain>${isListed ? 'Data Science' : 'cookery'}</domain>` };
  });
  const folder = await project({
    ...corpus('ours', {
      always: ['Always.', { domain: 'security', category: HOSTILE }],
      half: ['Half.', { domain: 'debugging' }],
    }),
    ...corpus('theirs', { plain: ['Plain.', { domain: 'theirs' }], slow: ['Slow.'], never: ['Never.'] }),
    'job/1/result.json': trial('org/always', 0),
    'job/2/result.json': trial('org/unknown', 1),
    'recipe.yaml': {
      name: 'analysis',
      sandbox: { concurrency: 2 },
      models: { agent: { ...server.model, price: { input_per_million: 1e5, output_per_million: 0 } } },
      stages: {
        ours: { uses: 'import', from: 'ours' },
        theirs: { uses: 'import', from: 'theirs' },
        traces: { uses: 'solve', tasks: 'ours', model: 'agent', attempts: 2 },
        table: {
          ...{ uses: 'analyze', tasks: ['ours', 'theirs'], episodes: 'traces', jobs: './job' },
          label: { model: 'agent', tasks: 'theirs', axes: 'domain' },
        },
      },
    },
  });
  const { table } = (await folder.run()).stages;
  expect(table).toMatchObject({ status: 'done' });

  expect(await csvIn(table, 'summary.csv')).toMatchObject([
    {
      corpus: 'ours',
      run: 'traces',
      'pass@1': 0.75,
      'pass@2': 1,
      mean_turns: 2,
      mean_tokens: 24,
      mean_cost_usd: 2,
      domain_balance: 2 / 9,
    },
    { corpus: 'ours', run: 'job', episodes: 1, 'pass@1': 0, mean_turns: undefined },
    { corpus: 'theirs', tasks: 3, domain_balance: 1 / 9, model_labelled: 'domain' },
  ]);
  expect(await csvIn(table, 'composition.csv')).toMatchObject([
    { value: 'debugging', source: 'task', share: 0.5 },
    { value: 'security' },
    { axis: 'category', value: `'${HOSTILE}` },
    { corpus: 'theirs', value: 'data_science', source: 'model-labelled', tasks: 2 },
  ]);
  expect((await csvIn(table, 'tasks.csv')).slice(0, 2)).toMatchObject([
    { task: 'always', tier: 'advanced_plus', 'pass_rate:traces': 1, 'pass_rate:job': 0 },
    { task: 'half', tier: 'advanced', 'pass_rate:traces': 0.5, 'pass_rate:job': undefined },
  ]);
  const { corpora, labels } = await readJson(table.dir, 'analysis.json');
  expect(labels).toMatchObject({ model: 'scripted', labelled: 2, unreadable: 1, cost_usd: 5 });
  expect(corpora[0].runs[0]).toMatchObject({
    tasks_by_passes: [0, 1, 1],
    commands: { shell_nav: 4, file_write: 3, other: 4 },
    by_axis: {
      domain: [
        { value: 'debugging', mean_reward: 0.5 },
        { value: 'security', mean_reward: 1 },
      ],
    },
  });

  const plot = (name) => readFile(join(table.dir, `${name}.svg`), 'utf8');
  expect(await readdir(table.dir)).toEqual(
    expect.arrayContaining(['pass_at_k.svg', 'tiers.svg', 'commands.svg', 'cost-domain.svg']),
  );
  expect(await plot('composition-domain')).toContain('>theirs (model-labelled)<');
  expect(await plot('composition-category')).toContain('&lt;script&gt;');
  expect(await plot('composition-category')).not.toMatch(/<script|\p{Cc}(?!$)/u);
  expect((await folder.tmax('run', 'recipe.yaml')).stdout).toMatch(/pass@1 +75.0% +0.0% +-/);
});
