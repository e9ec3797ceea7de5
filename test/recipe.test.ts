import { readdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { project, solving, task, tinyModel } from './support/project.ts';

const faultsOf = async (files, ...args) => {
  const { exitCode, stderr } = await (await project(files)).tmax('plan', 'recipe.yaml', ...args);
  expect(exitCode).toBe(2);
  return stderr.split('\n');
};

describe('faults', () => {
  test('all are reported at once, each with its file, line, key and a way out, and nothing is written', async () => {
    const folder = await project({
      'base.yaml': 'name: broken\nsandbox:\n  concurency: 4\n',
      'recipe.yaml': `extends: ./base.yaml
models:
  api: { provider: openai, model: m, api_key_env: sk-secret-123 }
stages:
  corpus: { uses: generate, count: 0 }
  mine: { uses: import, from: ./nowhere }
  traces:
    uses: solve
    tasks: corpsu
    harness: bash_tol
    max_steps: many
  warm: { uses: sft, model: api, episodes: corpus }
  odd: { uses: evalute }
  bare: { uses: solve, tasks: corpus }
`,
    });
    const { exitCode, stderr } = await folder.tmax('run', 'recipe.yaml', '--set', 'stages.warm.epoch=2');
    expect(exitCode).toBe(2);
    expect(stderr.split('\n').sort()).toEqual([
      '--set: stages.warm.epoch: unknown key; did you mean "epochs"?',
      'base.yaml:3: sandbox.concurency: unknown key; did you mean "concurrency"?',
      'recipe.yaml:10: stages.traces.harness: "bash_tol" is not a harness or a module\'s path; did you mean "bash_tool"?',
      'recipe.yaml:11: stages.traces.max_steps: must be a whole number, not "many"',
      'recipe.yaml:12: stages.warm.episodes: "corpus" gives tasks, not episodes; accepted: traces, bare',
      'recipe.yaml:12: stages.warm.model: "api" is behind an API; training needs a huggingface model, or an sft or rl stage',
      'recipe.yaml:13: stages.odd.uses: "evalute" is not accepted; did you mean "evaluate"?',
      'recipe.yaml:14: stages.bare.model: is required by the harness "bash_tool"',
      'recipe.yaml:3: models.api.api_key_env: must be the name of an environment variable, not the key itself',
      'recipe.yaml:5: stages.corpus.count: must be >= 1, not 0',
      'recipe.yaml:6: stages.mine.from: nowhere is not a folder',
      'recipe.yaml:9: stages.traces.tasks: "corpsu" is not a stage that gives tasks; did you mean "corpus"?',
    ]);
    expect(await readdir(folder.root)).not.toContain('.tmax');
  });

  const bomb = Array.from({ length: 9 }, (_, n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`)}]`).join('\n');
  test.each([
    [
      'a cycle of extends',
      { 'recipe.yaml': 'extends: ./b.yaml', 'b.yaml': 'extends: ./recipe.yaml' },
      'b.yaml:1: extends: makes a cycle',
    ],
    ['an alias bomb', { 'recipe.yaml': `a0: &a0 [x]\n${bomb}` }, 'Excessive alias count'],
    ['an anchor inside itself', { 'recipe.yaml': 'name: x\nstages: &s { a: *s }' }, 'nested deeper'],
    ['a key written twice', { 'recipe.yaml': 'name: a\nname: b' }, 'recipe.yaml:2: Map keys must be unique'],
    ['a code fence', { 'recipe.yaml': '```yaml\nname: a\n```' }, 'recipe.yaml:1: has a Markdown code fence'],
    [
      'a no-break space in task.toml',
      { ...task('a', { toml: '#\nversion =\u00a0"1"' }), ...solving(null, { harness: 'nop' }) },
      'task.toml:2: has a no-break space',
    ],
    ['a fault in lines that end in CR', { 'recipe.yaml': 'name: a\rseed: x' }, 'recipe.yaml:2: seed: must be'],
    ['a tab', { 'recipe.yaml': 'name: a\nstages:\n\ta: {}\n\tb: {}' }, 'recipe.yaml:3: has a tab'],
    [
      'one name on two servers',
      {
        'recipe.yaml': {
          models: {
            a: { provider: 'openai', model: 'm' },
            b: { provider: 'openai', model: 'm', base_url: 'http://b' },
          },
          stages: {},
        },
      },
      'models.b: is served under the same name as "a"',
    ],
    ['an empty file', { 'recipe.yaml': '' }, 'expected a map'],
    ['a list of stages', { 'recipe.yaml': 'name: a\nstages: [a]' }, 'recipe.yaml:2: stages: must be a map'],
    [
      'a name that is a path',
      { 'recipe.yaml': 'name: a\nstages: { ../a: { uses: generate, count: 1 } }' },
      'stages.../a: must be up to 80',
    ],
    ['UTF-16', { 'recipe.yaml': Buffer.from('\uFEFFname: a', 'utf16le') }, 'save it as UTF-8'],
    ['no file', {}, 'recipe.yaml is not a file'],
    [
      'a cycle of stages',
      {
        'recipe.yaml':
          'name: a\nstages:\n  t: { uses: generate, count: 1 }\n  a: { uses: rl, model: b, tasks: t }\n  b: { uses: rl, model: a, tasks: t }',
      },
      'recipe.yaml:4: stages.a: needs itself: a → b → a',
    ],
    [
      'a misspelt variable in a prompt',
      {
        ...task('a'),
        ...solving(null, { harness: 'oracle', prompts: './p.yaml' }),
        'p.yaml': 'system: x\ntask: "{{ instructoin }}"',
      },
      'p.yaml:2: task: undefined variable: instructoin',
    ],
    [
      'a module that does not compile',
      {
        ...task('a'),
        ...solving({ provider: 'openai', model: 'm' }, { harness: './h.ts' }),
        'h.ts': 'export default {',
      },
      'h.ts cannot be bundled',
    ],
  ])('%s is refused by name', async (_, files, message) => {
    expect((await faultsOf(files)).join('\n')).toContain(message);
  });

  test('a value of the wrong type under any key is a fault, never a crash', async () => {
    const { stageSchemas } = await import('../schemas/stages/index.ts');
    for (const wrong of [[[null]], { a: 1 }, true]) {
      const stages = Object.entries(stageSchemas).map(([uses, { properties }]) => [
        uses,
        { ...Object.fromEntries(Object.keys(properties).map((key) => [key, wrong])), uses },
      ]);
      // Two kinds at a time, because only the first hundred faults are shown.
      while (stages.length > 0) {
        const pair = Object.fromEntries(stages.splice(0, 2));
        const faults = await faultsOf({ 'recipe.yaml': { name: 'a', stages: { ...pair, wrong } } });
        expect(faults.filter((line) => !line.startsWith('recipe.yaml:'))).toEqual([]);
      }
    }
  });

  test('every faulty task is named, and what cannot be honoured is refused', async () => {
    const folder = await project({
      ...solving(null, { harness: 'nop' }),
      ...task('gpu', { environment: 'gpus = 1\nos = "windows"' }),
      ...task('fine'),
      ...task('phased', { toml: '[verifier]\nnetwork_mode = "public"' }),
      ...task('syntax', { toml: 'a = ' }),
      ...task('typed', { toml: '[agent]\ntimeout_sec = "long"' }),
      ...task('untested', { files: { 'tests/test.sh': null } }),
      ...task('linked', { files: { 'instruction.md': null } }),
    });
    await symlink(join(folder.root, 'recipe.yaml'), join(folder.root, 'tasks/linked/instruction.md'));
    const { exitCode, stderr } = await folder.tmax('plan', 'recipe.yaml');
    expect(exitCode).toBe(2);
    expect(stderr.split('\n')).toEqual([
      'tasks/gpu: asks for what tmax cannot provide: the operating system "windows", GPUs',
      'tasks/linked: instruction.md is a link; put the real thing there',
      'tasks/phased: asks for what tmax cannot provide: a network mode that changes between phases',
      expect.stringContaining('tasks/syntax: task.toml:1: '),
      'tasks/typed: task.toml: agent.timeout_sec must be a number, not "long"',
      'tasks/untested: tests/test.sh is missing or empty',
      'To go on with the other 1, name these under exclude.',
    ]);
  });

  test('bad usage exits with 2', async () => {
    const folder = await project();
    for (const args of [['nonsense'], ['run'], ['run', 'quikstart'], ['report', '.'], ['worker', '--queue', 'gpu']]) {
      expect((await folder.tmax(...args)).exitCode, args.join(' ')).toBe(2);
    }
  });
});

describe('layers', () => {
  test('maps merge, lists replace, null deletes, --set comes last, and paths start at their own file', async () => {
    const folder = await project({
      ...task('a'),
      'shared/base.yaml': {
        name: 'base',
        stages: {
          mine: { uses: 'import', from: '../tasks' },
          made: { uses: 'generate', count: 5, families: ['not-a-family'] },
          more: { uses: 'generate', count: 5 },
          dropped: { uses: 'nonsense' },
        },
      },
      'recipe.yaml': {
        extends: './shared/base.yaml',
        stages: { made: { families: ['sort-lines'] }, more: { count: 6 }, dropped: null },
      },
    });
    const stages = await folder.plan('--set', 'stages.more.count=7');
    expect(Object.entries(stages).map(([name, { pending }]) => [name, pending])).toEqual([
      ['mine', 1],
      ['made', 5],
      ['more', 7],
    ]);
  });

  test('a recipe and a task saved on Windows are the same as clean ones', async () => {
    const clean = {
      ...task('a'),
      'recipe.yaml': 'name: a\nstages:\n  mine: &m\n    uses: import\n    from: tasks\n  twin: { <<: *m }\n',
    };
    const folder = await project(clean);
    expect((await folder.run()).status).toBe('done');
    await folder.write(
      Object.fromEntries(Object.entries(clean).map(([path, text]) => [path, `\uFEFF${text.replaceAll('\n', '\r\n')}`])),
    );
    expect(await folder.plan()).toMatchObject({ mine: { action: 'reuse' }, twin: { action: 'reuse' } });
  });

  test('1e-6 is a number, and paths may hold spaces and accents', async () => {
    const folder = await project({
      ...Object.fromEntries(Object.entries(task('menú 1')).map(([path, text]) => [`mes tâches/${path}`, text])),
      'à part/base.yaml': 'stages: { mine: { uses: import, from: ../mes tâches } }',
      'recipe.yaml': `extends: ./à part/base.yaml # réglé
name: a
models: { base: ${JSON.stringify(tinyModel())} }
stages:
  rl: { uses: rl, model: base, tasks: mine, sweep: { learning_rate: [1e-6, 2.0E-6, .000003] } }`,
    });
    const stages = await folder.plan();
    expect(stages.mine.pending).toBe(1);
    expect(Object.keys(stages).slice(1)).toEqual([1, 2, 3].map((n) => `rl+learning_rate=${n}e-6`));
  });
});

// prompts.test.ts runs it against local repositories.
const NEEDS_GITHUB = 'reproduce-tmax-9b.yaml';

test('every shipped recipe plans, and can be extended by name', async () => {
  const names = (await readdir('recipes')).filter((name) => name.endsWith('.yaml') && name !== NEEDS_GITHUB);
  expect(names).toContain('quickstart.yaml');
  for (const name of names) {
    const folder = await project({
      'recipe.yaml': { extends: name.replace('.yaml', ''), models: { base: tinyModel() } },
    });
    expect(await folder.tmax('plan', 'recipe.yaml')).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining('run'),
    });
  }
});
