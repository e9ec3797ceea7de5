import { access, readdir, readFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { parse } from 'yaml';
import { groupBy } from '../engine/collections.ts';
import { Layers } from '../engine/recipe/layers.ts';
import { violations } from '../engine/recipe/validate.ts';
import { ComposeFile } from '../schemas/compose.ts';
import { DomainFile } from '../schemas/mix.ts';
import { Recipe } from '../schemas/recipe.ts';
import { Templates } from '../schemas/templates.ts';
import { MAIN, project } from './support/project.ts';

const manual = (await readdir('docs')).filter((name) => name.endsWith('.md'));
const paths = ['README.md', 'CHANGELOG.md', ...manual.map((name) => `docs/${name}`)];
const pages = await Promise.all(paths.map(async (path) => ({ path, text: await readFile(path, 'utf8') })));

test('the reference page is what the schema says; `npm run reference` writes it', async () => {
  const { stdout } = await execa('node', ['scripts/reference.mjs']);
  expect((await readFile('docs/reference.md', 'utf8')).trimEnd()).toBe(stdout);
});

const blocks = pages.flatMap(({ path, text }) =>
  [...text.matchAll(/```yaml\n(.*?)```/gs)].map(([, block]) => ({ path, block })),
);

/** A part of a recipe is put where it belongs in the quickstart. */
function asRecipe(data) {
  if (data.name) return data;
  if (Object.keys(data).every((key) => key in Recipe.properties)) return { extends: 'quickstart', ...data };
  return { extends: 'quickstart', stages: Object.values(data).every((stage) => stage.uses) ? data : { rl: data } };
}

test('every recipe in the docs is valid, and so is every part of one, and every other file', async () => {
  const folder = await project();
  expect(blocks.length).toBeGreaterThan(20);
  for (const { path, block } of blocks) {
    const data = parse(block);
    const schema = data.families ? Templates : data.skills ? DomainFile : data.services ? ComposeFile : Recipe;
    await folder.write({ 'recipe.yaml': asRecipe(data) });
    const whole = schema === Recipe ? (await Layers.read('recipe.yaml', [], folder.root)).data : data;
    expect(violations(schema, whole), `${path}\n${block}`).toEqual([]);
  }
});

test('every tmax command in the docs has the options that it is given', async () => {
  const code = pages.flatMap(({ text }) => text.match(/```.*?```|`.*?`/gs) ?? []).join('\n');
  const uses = [...code.matchAll(/(?:^`?|\$ |exec )tmax ([a-z]+)([^`\n#|]*)/gm)];
  const byCommand = groupBy(uses, ([, command]) => command);
  expect(byCommand.size).toBeGreaterThan(10);
  for (const [command, lines] of byCommand) {
    const { stdout } = await execa('node', [MAIN, command, '--help']);
    const options = lines.flatMap(([, , rest]) => rest.match(/--[a-z-]+/g) ?? []);
    for (const word of [`tmax ${command}`, ...options]) expect(stdout).toContain(word);
  }
});

const anchorsOf = (text) =>
  [...text.matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

test('every link leads to a file, and to a heading in it', async () => {
  for (const { path, text } of pages) {
    for (const [link, file, anchor] of text.matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)) {
      const target = file ? join(dirname(path), file) : path;
      await expect(access(target), `${path}: ${link}`).resolves.toBeUndefined();
      if (anchor) expect(anchorsOf(await readFile(target, 'utf8')), `${path}: ${link}`).toContain(anchor);
    }
  }
});
