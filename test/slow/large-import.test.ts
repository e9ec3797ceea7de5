import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { range } from '../../engine/collections.ts';
import { loadRecipe } from '../../engine/recipe/load.ts';
import { StageJob } from '../../engine/runs/stage-job.ts';
import { Store } from '../../engine/store/store.ts';
import { loadTask, mapTasks } from '../../engine/tasks/library.ts';
import { project, readJson, task } from '../support/project.ts';

test('a large folder is packed, read back whole, and imported again only when it changes', async () => {
  const numbered = (n) =>
    task(`t${String(n).padStart(4, '0')}`, { toml: `[metadata]\nn = ${n}`, files: { 'solution/solve.sh': null } });
  const large = Buffer.alloc(5 * 1024 ** 2, 7);
  const folder = await project({
    ...Object.assign({}, ...range(2000).map(numbered)),
    'tasks/t0001/tests/small.bin': Buffer.from([0, 255]),
    'tasks/t0002/tests/large.bin': large,
    'recipe.yaml': { name: 'large', stages: { mine: { uses: 'import', from: './tasks' } } },
  });
  const { tasks } = await readJson((await folder.run()).stages.mine.dir, 'manifest.json');
  const store = new Store(folder.home);
  expect(await mapTasks(store, tasks.toReversed(), ({ metadata, instruction }) => [metadata.n, instruction])).toEqual(
    tasks.map(({ name }, n) => [n, `${name}: write 42 to /app/answer.`]).reverse(),
  );
  const fileOf = async (n, name) => readFile(join((await loadTask(store, tasks[n])).folder, 'tests', name));
  expect(await fileOf(1, 'small.bin')).toEqual(Buffer.from([0, 255]));
  expect(large.equals(await fileOf(2, 'large.bin'))).toBe(true);

  expect((await folder.plan()).mine.action).toBe('reuse');
  await folder.write({ 'tasks/t1234/instruction.md': 't1234: write 43 to /app/answer.' });
  expect((await folder.plan()).mine.action).toBe('run');

  // A worker must not store what it reads under the stamp of what the recipe saw: this file may be taken away again.
  const job = await StageJob.create(store, await loadRecipe({ recipe: join(folder.root, 'recipe.yaml') }), 'mine', {});
  await folder.write({ 'tasks/t0007/tests/added': '' });
  await expect(job.work()[0].perform([0], { signal: new AbortController().signal })).rejects.toThrow(
    'changed after the run started',
  );
});
