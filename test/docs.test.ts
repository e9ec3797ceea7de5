import { access, readdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { violations } from '../engine/recipe/validate.ts';
import { Recipe } from '../schemas/recipe.ts';

const manual = (await readdir('docs')).filter((name) => name.endsWith('.md'));
const paths = ['README.md', 'CHANGELOG.md', ...manual.map((name) => `docs/${name}`)];
const pages = await Promise.all(paths.map(async (path) => ({ path, text: await readFile(path, 'utf8') })));

test('the reference page is what the schema says; `npm run reference` writes it', async () => {
  const { stdout } = await execa('node', ['scripts/reference.mjs']);
  expect((await readFile('docs/reference.md', 'utf8')).trimEnd()).toBe(stdout);
});

test('every whole recipe in the docs is valid', () => {
  const blocks = pages.flatMap(({ text }) => [...text.matchAll(/```yaml\n(.*?)```/gs)].map(([, yaml]) => parse(yaml)));
  const recipes = blocks.filter((block) => block.name && block.stages && !block.extends);
  expect(recipes.length).toBeGreaterThan(2);
  expect(recipes.flatMap((recipe) => violations(Recipe, recipe))).toEqual([]);
});

test('every link to a file leads to one', async () => {
  for (const { path, text } of pages) {
    for (const [, target] of text.matchAll(/\]\((?!https?:|#)([^)#]+)/g))
      await expect(access(join(dirname(path), target))).resolves.toBeUndefined();
  }
});
