import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { project, readJson, tinyModel } from './support/project.ts';

const read = (text) => parse(text, { merge: true });
const asAnEditorWould = (schema) => new Ajv({ strict: false }).compile(schema);

test.each(['evaluate', 'corpus', 'train'])('init %s writes a recipe that plans, and names its schema', async (job) => {
  const folder = await project();
  const written = await folder.tmax('init', job, 'my recipe.yaml');
  expect(written).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("tmax plan 'my recipe.yaml'") });
  const text = await readFile(join(folder.root, 'my recipe.yaml'), 'utf8');
  const [, url] = /^# yaml-language-server: \$schema=(\S+)\n/.exec(text);
  expect(JSON.parse(await readFile(new URL(url), 'utf8')).title).toBe('A tmax recipe');
  const offline = job === 'train' ? ['--set', `models.base.model=${tinyModel().model}`] : [];
  expect(await folder.tmax('plan', 'my recipe.yaml', ...offline)).toMatchObject({ exitCode: 0, stderr: '' });
});

test('init overwrites nothing', async () => {
  const folder = await project({ 'recipe.yaml': 'mine' });
  const refused = await folder.tmax('init', 'train');
  expect(refused).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('recipe.yaml exists already') });
  expect(await readFile(join(folder.root, 'recipe.yaml'), 'utf8')).toBe('mine');
});

test('an editor finds no fault in a shipped recipe, and does find a misspelt key', async () => {
  const check = asAnEditorWould(await readJson('dist/recipe.schema.json'));
  const files = await readdir('recipes', { recursive: true });
  for (const file of files.filter((name) => /^((init|paper|suites)\/)?[^/]+\.yaml$/.test(name))) {
    check(read(await readFile(join('recipes', file), 'utf8')));
    expect(check.errors, file).toBeNull();
  }
  expect(check(read('stages: { a: { uses: solve, atempts: 1 } }'))).toBe(false);
});

test('a system error comes with the next step, and no stack', async () => {
  const folder = await project({ 'recipe.yaml': 'name: a\nstages: { a: { uses: generate, count: 1 } }', taken: '' });
  folder.env.TMAX_HOME = join(folder.root, 'taken');
  expect(await folder.tmax('run', 'recipe.yaml')).toMatchObject({
    exitCode: 1,
    stderr: expect.stringMatching(/^ENOTDIR: .*taken.*\n.*set TMAX_HOME\.$/),
  });
});
