import { readdir, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { range } from '../engine/collections.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { findGarbage } from '../engine/runs/gc.ts';
import { readExperiment } from '../engine/runs/run.ts';
import { Store } from '../engine/store/store.ts';
import { Workspace } from '../engine/store/workspace.ts';
import { project, solving, task } from './support/project.ts';

const newStore = async () => new Store((await project()).home);
const holding = (value) => (folder) => writeFile(join(folder, 'value.json'), String(value));

test('the first commit wins, and a failed one leaves nothing', async () => {
  const store = await newStore();
  await expect(store.commit('a/item', () => Promise.reject(new Error('disk full')))).rejects.toThrow('disk full');
  expect(await store.has('a/item')).toBe(false);
  for (const value of [1, 2])
    await Promise.all([store.commit('a/item', holding(value)), store.commitJson('a/file', value)]);
  expect([await store.read('a/item', 'value.json'), await store.read('a/file')]).toEqual([1, 1]);
  expect(await readdir(store.path('drafts'))).toEqual([]);
});

test('the store finds the same items whether it lists their folder or asks for each', async () => {
  const store = await newStore();
  const refs = ['many', 'absent'].flatMap((folder) => range(100).map((n) => `${folder}/${n}`));
  const stored = ['many/3', 'many/99', 'few/1'];
  for (const ref of [...stored, 'many/other']) await store.commitJson(ref, {});
  expect(await store.present([...refs, 'few/1', 'few/2'])).toEqual(new Set(stored));
});

test('a writer that was taken over can add nothing, even in the middle of a write', async () => {
  const store = await newStore();
  const stale = await Workspace.claim(store, 'training/x');
  await stale.add('first', holding(1));
  let current;
  const overtaken = stale.add('second', async (folder) => {
    await holding(2)(folder);
    current = await Workspace.claim(store, 'training/x');
  });
  await expect(overtaken).rejects.toThrow('taken over');
  await expect(stale.remove('first')).rejects.toThrow('taken over');
  expect(await current.list()).toEqual(['first']);
});

test("a late claim by an earlier try costs the live one a try, and only another run's claim fails it", async () => {
  const store = await newStore();
  const live = await Workspace.claim(store, 'training/x', 'one run');
  await Workspace.claim(store, 'training/x', 'one run');
  await expect(live.list()).rejects.toMatchObject({ name: 'Error', message: expect.stringContaining('Another try') });
  await Workspace.claim(store, 'training/x', 'another run');
  await expect(live.list()).rejects.toMatchObject({ name: 'FatalError' });
});

test('a claim does not fail the stage that was only reading the workspace', async () => {
  const store = await newStore();
  await Workspace.claim(store, 'training/x');
  const reader = await Workspace.peek(store, 'training/x');
  await Workspace.claim(store, 'training/x');
  await expect(reader.list()).rejects.toMatchObject({ name: 'Error', code: 'ENOENT' });
});

test('a worker refuses a run from another store', async () => {
  const [mine, theirs] = [await newStore(), await newStore()];
  await mine.open();
  await expect(readExperiment(mine, { store_id: await theirs.open(), folder: 'runs/x' })).rejects.toThrow(
    'another store',
  );
});

test('a store of a later format is refused', async () => {
  const folder = await project({
    ...task('a'),
    ...solving(null, { harness: 'nop' }),
    '.tmax/store.json': '{"format": 99}',
  });
  expect(await folder.run()).toMatchObject({ exitCode: 2, error: expect.stringContaining('Upgrade tmax') });
});

test('gc gives up a run only for a later one that reached all its stages, and once it is quiet', async () => {
  const folder = await project({ ...task('a'), ...solving(null, { harness: 'nop' }) });
  const store = new Store(folder.home);
  const experiment = await loadRecipe({ recipe: join(folder.root, 'recipe.yaml') });
  const runs = [1, 2, 3].map((day) => `runs/test/2020010${day}T000000`);
  const save = async (run, recipe) => {
    await store.commitJson(`${run}/recipe.json`, recipe);
    for (const ref of [`${run}/recipe.json`, run]) await utimes(store.path(ref), 1, 1);
  };
  const garbage = () => findGarbage(store, { keep: 1, forget: [], min_age_ms: 3_600_000 });

  await save(runs[0], experiment);
  await save(runs[1], experiment);
  expect(await garbage()).toEqual([]);
  await save(runs[2], { ...experiment, stages: experiment.stages.slice(0, 1) });
  await utimes(store.path(runs[1], 'recipe.json'), new Date(), new Date());
  expect(await garbage()).toMatchObject([{ kind: 'runs', refs: [runs[0]] }]);
});
