import { join } from 'node:path';
import { expect, test } from 'vitest';
import { range } from '../engine/collections.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { readYaml } from '../engine/recipe/yaml-file.ts';
import { project } from './support/project.ts';

test('a tab in a script does not hide the real fault', async () => {
  const { root } = await project({ 'a.yaml': 'script: |\n  all:\n  \ttrue\nname: a\nname: b' });
  await expect(readYaml(join(root, 'a.yaml'))).rejects.toThrow('a.yaml:5: Map keys must be unique');
});

test('a wrong name is not answered with a whole corpus', () => {
  const names = range(15_000).map((index) => `task-${index}`);
  expect(suggest('something else', names)).toMatch(/^accepted: task-0, .*, task-99, … and 14900 more$/);
});
