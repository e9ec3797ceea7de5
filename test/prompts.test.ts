import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { call, SUBMIT } from './support/model-server.mjs';
import { project, serve, solving, task } from './support/project.ts';

const TMAX_LAYOUT = {
  system_template: 'Be brief. {% raw %}\n',
  instance_template: 'Job: {{task}}\nGo {{on}}.\n',
  observation: { max_chars: 8, head_chars: 3, tail_chars: 2, too_long_hint: 'Too long.\n' },
  format_error_template: 'No: {{error}}\n',
};

async function commitAll(folder) {
  const cwd = join(folder.root, 'repo');
  const git = (...args) =>
    execa('git', ['-c', 'user.name=test', '-c', 'user.email=test@example.com', ...args], { cwd });
  await git('init');
  await git('add', '.');
  await git('commit', '--message', 'Prompts');
  return { git: pathToFileURL(cwd).href, commit: (await git('rev-parse', 'HEAD')).stdout };
}

test("reproduce-tmax-9b sends TMax's settings, and lays out a prompt file from git as TMax does", async () => {
  const replies = [
    { content: 'Thinking.</think>' },
    { tool_calls: [call('echo 12345678; echo')] },
    { tool_calls: [call('echo 😀23456789; exit 3')] },
    { tool_calls: [call('printf "ab%0200000dyz\\n" 0')] },
    { tool_calls: [call('true')] },
    { tool_calls: [call("printf '\\xef\\xbb\\xbf\\n'")] },
    { tool_calls: [call(SUBMIT)] },
  ];
  const server = await serve(({ turn }) => replies[turn]);
  const folder = await project({
    ...task('a', { files: { 'instruction.md': 'Keep $& and {{task}}.\n\n' } }),
    'repo/rl_data/generator/vanillux_prompts.yaml': TMAX_LAYOUT,
  });
  await folder.write({
    'recipe.yaml': {
      extends: 'reproduce-tmax-9b',
      sandbox: { concurrency: 3 },
      models: { 'tmax-9b': { base_url: server.model.base_url } },
      stages: { 'terminal-bench': { from: './tasks' }, scores: { prompts: await commitAll(folder) } },
    },
  });
  const { metrics } = (await folder.run()).stages.scores;
  expect(metrics['tmax-9b']['terminal-bench']).toMatchObject({ episodes: 5, stops: { submitted: 5 } });
  const last = server.requests.findLast(({ turn }) => turn === 6);
  expect(last).toMatchObject({ model: 'tmax-9b', temperature: 0.7, top_p: 0.95, max_tokens: 16_384 });
  const cut = (head, elided, tail) =>
    `Too long.\n\n\n---- HEAD (3 chars) ----\n${head}\n---- ${elided} chars elided ----\n---- TAIL (2 chars) ----\n${tail}`;
  expect(last.messages.flatMap(({ role, content }) => (role === 'assistant' ? [] : [content]))).toEqual([
    'Be brief. {% raw %}\n',
    'Job: Keep $& and {{task}}.\nGo {{on}}.\n',
    expect.stringMatching(/^No: .*`bash`.*\n$/),
    '12345678\n\n(exit_code=0)',
    `${cut('😀23', 4, '89')}\n\n(exit_code=3)`,
    `${cut('ab0', 199_999, 'yz')}\n\n(exit_code=0)`,
    '(no output)\n\n(exit_code=0)',
    '\ufeff\n\n(exit_code=0)',
  ]);
});

test('a prompt file or a cost limit that cannot be used is refused before anything runs', async () => {
  const folder = await project({
    ...task('a'),
    'private.yaml': { system: 'A secret.' },
    'repo/tmax.yaml': TMAX_LAYOUT,
    'repo/taskless.yaml': { ...TMAX_LAYOUT, instance_template: 'Job.' },
  });
  await symlink(join(folder.root, 'private.yaml'), join(folder.root, 'repo', 'link.yaml'));
  const repository = await commitAll(folder);
  const from = (path) => ({ tasks: 'mine', prompts: { ...repository, path } });
  const suites = {
    missing: from('none.yaml'),
    linked: from('link.yaml'),
    taskless: from('taskless.yaml'),
    tags: { ...from('tmax.yaml'), harness: 'command_tags' },
    unpinned: { tasks: 'mine', prompts: { git: repository.git, path: 'tmax.yaml' } },
    unpriced: { tasks: 'mine', max_cost_usd: 1 },
    modelless: { tasks: 'mine', harness: 'nop' },
  };
  await folder.write(
    solving(
      { provider: 'openai', model: 'm', base_url: 'http://127.0.0.1:1/v1' },
      {},
      {
        stages: { mine: { uses: 'import', from: 'tasks' }, scores: { uses: 'evaluate', models: ['agent'], suites } },
      },
    ),
  );
  const { exitCode, stderr } = await folder.tmax('plan', 'recipe.yaml');
  expect(exitCode).toBe(2);
  expect(stderr.split('\n')).toEqual([
    expect.stringMatching(/suites.unpinned.prompts.commit: is required/),
    expect.stringMatching(/suites.missing.prompts: .* has no file none.yaml/),
    expect.stringMatching(/suites.linked.prompts: .* has no file link.yaml/),
    expect.stringMatching(/taskless.yaml:\d+: instance_template: must be text that holds {{task}}/),
    expect.stringMatching(/suites.tags.harness: .* is for the bash_tool harness/),
    expect.stringMatching(/suites.unpriced.max_cost_usd: needs a price on the model "agent"/),
    expect.stringMatching(/suites.modelless.harness: "nop" uses no model/),
  ]);
});
