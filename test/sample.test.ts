import { readdir, readFile } from 'node:fs/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { readBlocks, Unreadable } from '../engine/generation/reply.ts';
import { project } from './support/project.ts';

const writer = { provider: 'openai', base_url: 'http://127.0.0.1:9/v1', model: 'never-asked' };
const recipe = (settings = {}) => ({
  name: 'drawn',
  models: { writer },
  stages: { corpus: { uses: 'generate', model: 'writer', count: 10, ...settings } },
});

async function sample(folder, count, ...args) {
  const { stdout, stderr } = await folder.tmax('sample', 'recipe.yaml', '--stage=corpus', `--count=${count}`, ...args);
  expect(stderr).toBe('');
  return stdout.split('\n').map((line) => JSON.parse(line));
}

function shares(values): Record<string, number> {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return Object.fromEntries([...counts].map(([value, count]) => [value, count / values.length]));
}

/** Within 4.5 standard errors, and with no other value. */
function expectShares(values, expected: Record<string, number>) {
  const found = shares(values);
  expect(Object.keys(found).sort()).toEqual(Object.keys(expected).sort());
  for (const [value, p] of Object.entries(expected))
    expect(Math.abs(found[value] - p), value).toBeLessThanOrEqual(4.5 * Math.sqrt((p * (1 - p)) / values.length));
}

const each = (names, share) => Object.fromEntries(names.split(' ').map((name) => [name, share]));
const column = (draws, axis) => draws.map((draw) => draw[axis]);
const COMPLEXITIES = 'short moderate complex';
const FIXTURES = 'image audio video stripped_binary vendored_package multi_service_compose';
const VERIFIERS = 'metric_threshold adversarial_corpus fuzz_equivalence multi_protocol';

test.each([
  ['legacy', each(COMPLEXITIES, 1 / 3), { text_only: 1 }, { exact_text: 1 }],
  [
    'sft_v2',
    { intricate: 2 / 3, ...each(COMPLEXITIES, 1 / 9) },
    { text_only: 1 / 3, ...each(FIXTURES, 1 / 9) },
    { exact_text: 1 / 3, ...each(VERIFIERS, 1 / 6) },
  ],
  ['rl_v2', { intricate: 3 / 4, ...each(COMPLEXITIES, 1 / 12) }, each(FIXTURES, 1 / 6), each(VERIFIERS, 1 / 4)],
])('100,000 draws of %s have its stated distribution, and no clash', async (mix, complexity, fixture, verifier) => {
  const draws = await sample(await project({ 'recipe.yaml': recipe({ mix }) }), 100_000);
  const expected = {
    task_complexity: complexity,
    fixture_kind: fixture,
    verifier_kind: verifier,
    language: { python: 0.35, c: 0.15, bash: 0.15, cpp: 0.1, rust: 0.07, go: 0.07, multi_language: 0.06, any: 0.05 },
    command_complexity: each('bash_only bash_and_code bash_code_and_services', 1 / 3),
  };
  for (const [axis, stated] of Object.entries(expected)) expectShares(column(draws, axis), stated);
  expectShares(
    draws.map(({ anchor }) => anchor !== null),
    { true: 0.35, false: 0.65 },
  );
  expectShares(
    draws.map(({ primitive_skills }) => new Set(primitive_skills).size),
    each('3 4 5', 1 / 3),
  );
  const entropy = Object.values(shares(column(draws, 'domain'))).reduce((total, p) => total - p * Math.log(p), 0);
  expect(Math.exp(entropy) / 9).toBeGreaterThanOrEqual(0.998);

  const inShell = draws.filter(({ command_complexity }) => command_complexity === 'bash_only');
  expect(new Set(column(inShell, 'language'))).toEqual(new Set(['python', 'bash', 'any']));
  expect(new Set(column(inShell, 'verifier_kind'))).not.toContain('multi_protocol');

  const { skills, personas } = parse(await readFile('recipes/domains/security.yaml', 'utf8'));
  const security = draws.filter(({ domain }) => domain === 'security');
  expectShares(column(security, 'skill_type'), each(Object.keys(skills).join(' '), 1 / Object.keys(skills).length));
  expect(new Set(column(security, 'persona'))).toEqual(new Set(personas));
  expect(security.every((draw) => skills[draw.skill_type].includes(draw.primitive_skills[0]))).toBe(true);
});

test('the taxonomy is as wide as the paper’s', async () => {
  const files = await readdir('recipes/domains');
  expect(files).toHaveLength(9);
  for (const file of files) {
    const { skills, personas } = parse(await readFile(`recipes/domains/${file}`, 'utf8'));
    expect(Object.keys(skills).length).toSatisfy((types) => types >= 4 && types <= 7);
    expect(new Set(Object.values(skills).flat()).size).toSatisfy((count) => count >= 20 && count <= 40);
    expect(new Set(personas).size).toSatisfy((count) => count >= 5 && count <= 18);
  }
  const endless = await sample(await project({ 'recipe.yaml': recipe({ mix: 'endless_terminals' }) }), 3000);
  const widths = Object.keys(endless[0]).map((axis) => [axis, new Set(column(endless, axis)).size]);
  expect(Object.fromEntries(widths)).toEqual({ category: 62, task_complexity: 6, persona: 54 });
});

test('a draw depends on the seed and the index, and not on the count or the order of keys', async () => {
  const draw = async (language, count, ...args) =>
    sample(await project({ 'recipe.yaml': recipe({ axes: { language } }) }), count, ...args);
  const many = await draw({ python: 3, bash: 1 }, 1500);
  expect(await draw({ bash: 1, python: 3 }, 1100)).toEqual(many.slice(0, 1100));
  expect(await draw({ python: 3, bash: 1 }, 5, '--set', 'seed=1')).not.toEqual(many.slice(0, 5));
});

test('weights replace inherited ones, and a user adds axes, rules and a domain', async () => {
  const folder = await project({
    'base.yaml': recipe({ axes: { language: { rust: 1 }, tone: ['curt', 'chatty'] } }),
    'mine/knitting.yaml': {
      summary: 'Patterns.',
      skills: { charts: { reading: 1, drawing: 0 }, yarn: ['weighing'] },
      skill_type_weights: { charts: 3 },
      personas: ['a knitter'],
    },
    'recipe.yaml': {
      extends: './base.yaml',
      stages: {
        corpus: {
          axes: { language: { python: 3, bash: 1 } },
          domains: ['./mine/knitting.yaml'],
          exclude: [{ tone: 'curt', language: 'bash' }],
        },
      },
    },
  });
  const draws = await sample(folder, 10_000);
  expectShares(column(draws, 'language'), { python: 0.75, bash: 0.25 });
  expectShares(column(draws, 'tone'), { curt: 0.5, chatty: 0.5 });
  expect(draws.filter(({ tone, language }) => tone === 'curt' && language === 'bash')).toEqual([]);
  expectShares(
    draws.map(({ domain }) => domain === 'knitting'),
    { true: 0.1, false: 0.9 },
  );
  const knitting = draws.filter(({ domain }) => domain === 'knitting');
  expectShares(column(knitting, 'primitive_skills').map(String), {
    'reading,weighing': 0.75,
    'weighing,reading': 0.25,
  });

  // Three tasks in four cannot be in Rust while one in three is bash_only, so the stage's own weights win.
  const changed = await sample(folder, 10_000, '--set', 'stages.corpus.axes.language.rust=12');
  expectShares(column(changed, 'language'), { rust: 12 / 16, python: 3 / 16, bash: 1 / 16 });
});

test('faults in a mix are found before anything runs', async () => {
  const faults = {
    value: [{ axes: { language: { pyton: 1 } } }, 'did you mean "python"'],
    axis: [{ axes: { langauge: ['c'] } }, 'did you mean "language"'],
    kind: [{ axes: { fixture_kind: ['hologram'] } }, '"hologram" is not known; accepted: text_only'],
    zero: [{ axes: { language: { c: 0 } } }, 'needs a value with a weight above 0'],
    negative: [{ axes: { language: { c: -1 } } }, 'must be >= 0'],
    persona: [{ axes: { persona: ['a cook'] } }, 'is drawn within a domain'],
    rule: [{ exclude: [{ language: 'rsut' }] }, '"rsut" is not a value of language'],
    clash: [{ axes: { language: ['rust'], command_complexity: ['bash_only'] } }, 'exclude every combination'],
    mix: [{ mix: 'rl_v3' }, 'did you mean "rl_v2"'],
    image: [{ image: 'minimul' }, 'did you mean "minimal"'],
    budget: [{ max_cost_usd: 1 }, 'needs a price'],
    prompts: [{ prompts: './prompts.yaml' }, 'undefined variable: breif'],
    templates: [{ templates: 'starter' }, 'cannot be used with model'],
    modelless: [{ model: undefined, mix: 'legacy' }, 'needs model'],
    feedback: [{ feedback: { from: 'mix' } }, 'gives tasks, not episodes'],
  };
  const stages = Object.entries(faults).map(([name, [settings]]) => [name, recipe(settings).stages.corpus]);
  const folder = await project({
    'prompts.yaml': { task: '{{ breif }}' },
    'recipe.yaml': { ...recipe(), stages: Object.fromEntries(stages) },
  });
  const { exitCode, stderr } = await folder.tmax('sample', 'recipe.yaml');
  expect(exitCode).toBe(2);
  for (const [name, [, message]] of Object.entries(faults))
    expect(stderr.split('\n').filter((line) => line.includes(`stages.${name}.`))).toEqual([
      expect.stringContaining(message),
    ]);
});

test('a block is read whatever surrounds it, and one that is cut off never is', () => {
  const line = fc.stringMatching(/^[a-z#][a-z <>/$"]{0,20}[a-z]$/);
  const body = fc.array(line, { minLength: 1, maxLength: 5 }).map((lines) => lines.join('\n'));
  const before = fc.constantFrom(
    '',
    'Here is the <setup> block:\n',
    '<think>\n<setup>\n</think>',
    '<setup>old</setup>\n',
  );
  const after = fc.constantFrom('', '\nI hope that <setup> helps.', '\n```');
  const fence = fc.constantFrom(['', ''], ['```bash\n', '\n```'], ['~~~\n', '\n~~~']);
  const property = fc.property(body, before, after, fence, fc.boolean(), (text, head, tail, [open, close], crlf) => {
    const unclosed = `${head}<setup>\n${open}${text}`;
    const reply = `${unclosed}${close}\n</setup>${tail}`;
    expect(readBlocks(crlf ? reply.replaceAll('\n', '\r\n') : reply, ['setup', 'truth'])).toEqual({ setup: text });
    expect(() => readBlocks(unclosed, ['setup'], 'setup')).toThrow(Unreadable);
  });
  fc.assert(property, { seed: 1 });
});

test('prose that echoes a tag does not replace the block', () => {
  const reply = '<truth>\nreal\n</truth>\nI have now included <truth>…</truth> as asked.';
  expect(readBlocks(reply, ['truth'])).toEqual({ truth: 'real' });
});
