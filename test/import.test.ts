import { readdir, readFile, readlink, stat, truncate } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { range } from '../engine/collections.ts';
import { unpackTasks } from '../engine/datasets/archives.ts';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';
import { defineTask } from '../engine/tasks/define.ts';
import { digestFiles, textOf } from '../engine/tasks/files.ts';
import { readTaskFolder } from '../engine/tasks/layouts.ts';
import { tarGz, zip } from './support/archives.ts';
import { hubServer, parquet } from './support/hub-server.ts';
import { project, readJson, task } from './support/project.ts';

const imports = (stages) => ({
  'recipe.yaml': {
    name: 'imports',
    stages: Object.fromEntries(Object.entries(stages).map(([name, stage]) => [name, { uses: 'import', ...stage }])),
  },
});
const tasksOf = async ({ dir, error }) => error ?? (await readJson(dir, 'manifest.json')).tasks;
const moved = (files, from, to = '') =>
  Object.fromEntries(Object.entries(files).map(([path, content]) => [path.replace(from, to), content]));

test('folders, archives and packed rows give the same tasks, from disk or from the Hub', async () => {
  const data = { files: { 'tests/é #1.bin': Buffer.from([0, 255, 13, 10]) } };
  const files = { ...task('a', data), ...task('b') };
  const rows = ['a', 'b'].map((path) => ({
    path,
    task_binary: tarGz(moved(task(path, path === 'a' ? data : {}), `tasks/${path}/`)),
  }));
  const hub = await hubServer();
  const commit = hub.put('datasets/lab/folders', { ...moved(files, 'tasks/'), 'a/solutions/run.json': '{}' }, true);
  hub.put('datasets/lab/folders', moved(task('later'), 'tasks/'));
  hub.put('datasets/lab/zipped', {
    'tasks.zip': zip(moved(files, 'tasks/')),
    'data/index.parquet': parquet([{ id: 1 }]),
  });
  hub.put('datasets/lab/rows', { 'tasks.parquet': parquet(rows) });
  const folder = await project({
    ...files,
    'wrapped.tar.gz': tarGz(moved(files, 'tasks/', '5k_instances/')),
    ...imports({
      local: { from: './tasks' },
      archive: { from: './wrapped.tar.gz' },
      folders: { from: 'lab/folders', commit },
      zipped: { from: 'hf://datasets/lab/zipped' },
      rows: { from: 'lab/rows' },
      one: { from: 'lab/folders', path: 'b' },
      unpacked: { from: 'lab/zipped', path: 'data' },
    }),
  });
  Object.assign(folder.env, hub.env(folder), {
    XDG_CACHE_HOME: join(folder.root, 'cache'),
    PATH: `${dirname(await temporalBinary())}:${process.env.PATH}`,
  });
  const { stages } = await folder.run();
  const expected = await tasksOf(stages.local);
  expect(expected.map(({ name }) => name)).toEqual(['a', 'b']);
  for (const name of ['archive', 'folders', 'zipped', 'rows'])
    expect(await tasksOf(stages[name]), name).toEqual(expected);
  expect(await tasksOf(stages.one)).toEqual([expected[1]]);
  expect(stages.unpacked.error).toContain('index.parquet holds no packed tasks');
  expect(hub.requests.filter((request) => request.includes('solutions'))).toEqual([]);
  expect(await readdir(join(folder.home, 'drafts'))).toEqual([]);
});

test("a stage's own faults come with those of its tasks, and an oversized task is one", async () => {
  const folder = await project({
    ...task('empty', { files: { 'instruction.md': '' } }),
    ...task('huge', { files: { 'tests/sparse': '' } }),
    ...imports({ mine: { from: './tasks', limit: 0, exlude: ['x'], commit: 'v1' } }),
  });
  await truncate(join(folder.root, 'tasks/huge/tests/sparse'), 17 * 1024 ** 3);
  const { error, exitCode } = await folder.run();
  expect(exitCode).toBe(2);
  for (const fault of [/limit: must be/, /exlude: unknown/, /commit: is only/, /empty: instruction/, /huge: .*16 GiB/])
    expect(error).toMatch(fault);
});

test("an image's name stands for task.toml, as in R2E-Gym", async () => {
  const named = (name, image) =>
    task(name, {
      test: 'pytest /r2e_tests -q\npython -m pytest /r2e_tests',
      files: { 'task.toml': null, 'image.txt': image },
    });
  const folder = await project({ ...named('a', 'lab/repo_final:abc\n'), ...named('b', '\n') });
  const read = (name) => readTaskFolder(join(folder.root, 'tasks', name));
  expect(defineTask(await read('a'))).toMatchObject({
    environment: { image: { name: 'lab/repo_final:abc' } },
    steps: [{ instruction: 'a: write 42 to /app/answer.', verifier: { tests: ['tests'] } }],
  });
  expect(textOf(await read('a'), 'tests/test.sh')).toBe(
    '#!/bin/bash\npython -m pytest /r2e_tests -q\npython -m pytest /r2e_tests\n',
  );
  await expect(read('b')).rejects.toThrow('image.txt is empty');
});

test('a container.def means the same with any line ends', async () => {
  const definition = 'Bootstrap: docker\nFrom: debian:12\n%post\ntouch /a\n%environment\nA=1\nB=2\n';
  const read = async (text) => {
    const record = JSON.stringify({ description: 'Go.' });
    const { root } = await project({ 'task.json': record, 'container.def': text, 'test_final_state.py': '' });
    return readTaskFolder(root);
  };
  const expected = digestFiles(await read(definition));
  for (const end of ['\r\n', '\r']) expect(digestFiles(await read(definition.replaceAll('\n', end)))).toBe(expected);
  const withData = await read(definition.replace('touch /a', "echo '\r%test\r'"));
  expect(textOf(withData, 'environment/post.sh')).toBe("\necho '\r%test\r'\n");
});

test('an archive reaches nothing outside its folder, and a bomb is refused', async () => {
  const { root, write } = await project({ ...moved(task('secret'), 'tasks/', 'host/'), 'host/file': 'mine' });
  const host = join(root, 'host');
  const upToHost = '../../../host';
  const sound = moved(task('a'), 'tasks/');
  let count = 0;
  const unpack = async (name, bytes) => {
    await write({ [name]: bytes });
    return unpackTasks([join(root, name)], join(root, 'scratch', String(count++)), new AbortController().signal);
  };
  const formats = {
    'x.tar.gz': tarGz,
    'x.zip': zip,
    'x.parquet': (entries) => parquet([{ path: '../a', task_binary: tarGz(entries) }]),
  };
  for (const [name, pack] of Object.entries(formats)) {
    for (const [entries, message] of [
      [{ [`${upToHost}/file`]: 'theirs' }, /leaves its folder|invalid relative path/],
      [{ '/tmax-test-absolute': 'theirs' }, /leaves its folder|absolute path/],
      [{ out: { link: upToHost }, 'out/file': 'theirs' }, /under the link out/],
      [{ out: { link: upToHost }, 'out/in': { link: '.' } }, /under the link out/],
      [{ out: { link: `${upToHost}/file` }, './out': 'theirs' }, /EEXIST/],
      [{ bomb: { size: 2 ** 31 } }, /more than the limit of 256 MiB/],
    ]) {
      await expect(unpack(name, pack({ ...sound, ...entries })), name).rejects.toThrow(message);
    }
    const linked = { ...sound, b: { link: `${upToHost}/secret` }, 'a/tests/peek': { link: '/etc/passwd' } };
    const [only, ...others] = await unpack(name, pack({ ...linked, 'a/tests/run': { content: '', mode: 0o4755 } }));
    expect([others, await readlink(join(only.folder, 'tests/peek'))]).toEqual([[], '/etc/passwd']);
    expect((await stat(join(only.folder, 'tests/run'))).mode & 0o4100).toBe(0o100);
  }

  const padding = Buffer.concat(range(400).fill(gzipSync(Buffer.alloc(1024 ** 2))));
  const whole = tarGz(sound);
  const padded = Buffer.concat([whole, padding.subarray(0, padding.length / 4)]);
  for (const [name, bytes, message] of [
    ['x.tgz', tarGz({ ...sound, copy: { hardLink: `${upToHost}/file` } }), /leaves its folder/],
    ['x.tgz', tarGz({ out: { link: upToHost }, copy: { hardLink: 'out/file' } }), /ENOENT/],
    ['x.tgz', Buffer.concat([whole, padding]), /more than the limit/],
    ['x.parquet', parquet(range(100).map((n) => ({ path: `${n}`, task_binary: padded }))), /more than the limit/],
    ['x.tgz', tarGz({ ...sound, b: { link: 'a' } }), /holds a task twice/],
    ['x.tgz', gzipSync(whole), /cannot be unpacked/],
    ['x.tgz', whole.subarray(0, -20), /unexpected end/],
    ['x.tar', 'version https://git-lfs.github.com/spec/v1', /not a tar file/],
    ['x.zip', zip({ liar: { content: Buffer.alloc(1e6), size: 10 } }), /too many bytes/],
  ]) {
    await expect(unpack(name, bytes)).rejects.toThrow(message);
  }
  expect([await readdir(host), await readFile(join(host, 'file'), 'utf8')]).toEqual([['file', 'secret'], 'mine']);
});
