import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { stringify } from 'yaml';
import { range } from '../engine/collections.ts';
import { resolveDataset } from '../engine/hub/dataset.ts';
import { downloadSnapshot } from '../engine/hub/download.ts';
import { parquetRows } from '../engine/hub/parquet.ts';
import { hubServer, parquet } from './support/hub-server.ts';
import { project } from './support/project.ts';

async function localHub() {
  const hub = await hubServer();
  for (const [name, value] of Object.entries(hub.env(await project()))) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  return hub;
}

const empty = (...paths) => Object.fromEntries(paths.map((path) => [path, '']));
const pathsOf = async (request) => (await resolveDataset(request)).files.map(({ path }) => path);

test("a split's files are found by the card, or else by their names", async () => {
  const hub = await localHub();
  const configs = [
    {
      config_name: 'a',
      data_files: [
        { split: 'dev', path: 'a/dev-*' },
        { split: 'train', path: ['a/x.jsonl'] },
      ],
    },
    { config_name: 'b', data_dir: 'b' },
  ];
  hub.put('datasets/o/carded', {
    'README.md': `---\n${stringify({ configs })}---\n`,
    ...empty('a/dev-1.parquet', 'a/dev-0.parquet', 'a/x.jsonl', 'b/train.jsonl', 'b/my_val.jsonl'),
  });
  hub.put('datasets/o/sharded', empty('data/train-00000-of-00001.parquet', 'data/extra-00000-of-00001.parquet'));
  hub.put('datasets/o/plain', empty('latest.parquet', 'notes.json', 'dataset_infos.json'));

  expect(await pathsOf({ dataset: 'o/carded', config: 'a' })).toEqual(['a/x.jsonl']);
  expect(await pathsOf({ dataset: 'o/carded', config: 'a', split: 'dev' })).toEqual([
    'a/dev-0.parquet',
    'a/dev-1.parquet',
  ]);
  expect(await pathsOf({ dataset: 'o/carded', config: 'b', split: 'validation' })).toEqual(['b/my_val.jsonl']);
  expect(await pathsOf({ dataset: 'o/sharded', split: 'extra' })).toEqual(['data/extra-00000-of-00001.parquet']);
  expect(await pathsOf({ dataset: 'o/plain' })).toEqual(['latest.parquet']);
  await expect(pathsOf({ dataset: 'o/carded' })).rejects.toThrow('needs a config; accepted: a, b');
  await expect(pathsOf({ dataset: 'o/sharded', split: 'trian' })).rejects.toThrow('did you mean "train"');
  await expect(pathsOf({ dataset: 'o/none' })).rejects.toThrow('no such dataset');
  hub.intercept = ({ url }, response) => url.includes('/tree/') && response.writeHead(403).end();
  await expect(pathsOf({ dataset: 'o/plain' })).rejects.toThrow('gated one needs HF_TOKEN');
});

test('a pinned revision gives its own rows, after a rate limit', async () => {
  const hub = await localHub();
  const rows = Array.from({ length: 7 }, (_, n) => ({ text: `é ${n}`, bytes: Uint8Array.of(255, n), unread: n }));
  const revision = hub.put('datasets/o/rows', { 'a #1.parquet': parquet(rows, { rowGroupSize: 3 }) }, true);
  hub.put('datasets/o/rows', { 'a #1.parquet': 'replaced' });
  const read = async (revision) => {
    const snapshot = await resolveDataset({ dataset: 'o/rows', revision });
    const path = join(await downloadSnapshot(snapshot, new AbortController().signal), snapshot.files[0].path);
    const found = [];
    for await (const row of parquetRows(path, ['text', 'bytes', 'absent'])) found.push(row);
    return found;
  };
  hub.intercept = (_, response) =>
    hub.requests.length === 1 && response.writeHead(429, { ratelimit: '"api";r=0;t=1' }).end();
  expect(await read(revision)).toEqual(rows.map(({ text, bytes }) => ({ text, bytes })));
  await expect(read('main')).rejects.toThrow('a #1.parquet cannot be read as Parquet');
});

test('each page of a listing has its own time limit', async () => {
  const hub = await localHub();
  const paths = range(12).map((n) => `train-${n + 10}.jsonl`);
  hub.put('datasets/lab/long', empty(...paths));
  const limits = [];
  const timeout = vi.spyOn(AbortSignal, 'timeout').mockImplementation(() => {
    limits.push(new AbortController());
    return limits.at(-1).signal;
  });
  onTestFinished(() => timeout.mockRestore());
  let asked = 0;
  // By each request, the limit that began with the one before it has run out.
  hub.intercept = () => void limits[asked++ - 1]?.abort();
  expect(await pathsOf({ dataset: 'lab/long' })).toEqual(paths);
  expect(asked).toBe(4);
});
