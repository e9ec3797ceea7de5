import { expect, test } from 'vitest';
import { findRepeats, findSimilar, findStandouts } from '../../engine/analysis/similarity.ts';
import { range } from '../../engine/collections.ts';
import { Random } from '../../engine/random.ts';
import { corpus, csvIn, namesIn } from '../support/corpus.ts';
import { project } from '../support/project.ts';

// These texts are model-written.
const ROTATE =
  'Compress every log file in /var/log/app that is older than seven days with gzip, and delete the archives that are older than a month.';
const REWORDED =
  'The logs under /var/log/app need tidying: gzip any log file more than a week old, then remove compressed archives over 30 days old.';
const SHIP =
  'Parse the nginx access log in /var/log/nginx and write the ten most frequent client addresses to /app/top.txt.';
const PREAMBLE = 'You are working on a shared server, so take care not to disturb the files of other people. '.repeat(
  15,
);

test('a real model finds paraphrases that word runs miss, reads past its window, and embeds a task once', async () => {
  const stages = {
    mine: { uses: 'import', from: 'mine' },
    bench: { uses: 'import', from: 'bench' },
    clean: {
      uses: 'filter',
      tasks: 'mine',
      decontaminate: { against: 'bench' },
      paraphrases: { against: 'bench' },
      near_duplicates: {},
    },
  };
  const folder = await project({
    ...corpus('bench', { rotate: [ROTATE] }),
    ...corpus('mine', {
      a_top: [SHIP],
      b_top: [SHIP.replace('ten', '10')],
      c_reworded: [REWORDED],
      d_long: [PREAMBLE + 'Train a neural network on the MNIST digits with PyTorch and save its weights. '.repeat(20)],
      e_long: [
        PREAMBLE + 'Create a PostgreSQL table of customer orders and add an index on the order date. '.repeat(20),
      ],
    }),
    'recipe.yaml': { name: 'embeddings', stages },
  });
  const { clean } = (await folder.run()).stages;
  expect(clean.metrics).toMatchObject({ dropped_by_decontaminate: 0 });
  expect(await namesIn(clean)).toEqual(['a_top', 'd_long', 'e_long']);
  expect(await csvIn(clean, 'dropped.csv')).toMatchObject([
    // What Transformers gives for this pair with sentence-transformers/all-MiniLM-L6-v2 and mean pooling.
    {
      task: 'c_reworded',
      criterion: 'paraphrases',
      stage: 'bench',
      match: 'rotate',
      similarity: expect.closeTo(0.8432, 3),
    },
    { task: 'b_top', criterion: 'near_duplicates', match: 'a_top' },
  ]);
  const replanned = await folder.plan('--set', 'stages.clean.near_duplicates.threshold=0.5');
  expect(replanned.clean).toMatchObject({ action: 'run', total: 6, pending: 0 });

  const freed = async (...args) =>
    JSON.parse((await folder.tmax('gc', '--min-age', '0', '--json', ...args)).stdout).freed;
  expect(await freed()).toEqual({});
  expect((await freed('--forget', 'embeddings')).embeddings.items).toBe(6);
});

test('a match counts if it is close, or stands out from the rest of the benchmark', async () => {
  const pack = (...rows) => ({ values: Float32Array.from(rows.flat()), dimensions: 4 });
  const queries = pack([0.6, 0, 0, 0.8], [0.6, 0.48, 0, 0.64], [0.8, 0.6, 0, 0]);
  const least = { threshold: 0.8, margin: 0.55 };
  expect(await findStandouts(queries, pack([1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]), least)).toMatchObject([
    { row: 0, margin: expect.closeTo(0.6) },
    undefined,
    { row: 0, margin: expect.closeTo(0.5) },
  ]);
  expect(await findStandouts(queries, pack([1, 0, 0, 0]), least)).toMatchObject([undefined, undefined, { row: 0 }]);
});

test('the search finds what comparing every pair finds, across blocks', async () => {
  const [dimensions, threshold] = [12, 0.9];
  const random = new Random('vectors');
  const rows = range(4800).map(() => {
    const row = range(dimensions).map(() => random.fraction() - 0.5);
    return row.map((value) => value / Math.hypot(...row));
  });
  const pack = (some) => ({ values: Float32Array.from(some.flat()), dimensions });
  const nearest = (row, candidates) => {
    let best = { similarity: threshold };
    for (const other of candidates) {
      let similarity = 0;
      for (let at = 0; at < dimensions; at++) similarity += row[at] * rows[other][at];
      if (similarity >= best.similarity) best = { row: other, similarity };
    }
    return best.row;
  };

  const originals = [];
  const repeats = rows.map((row, at) => nearest(row, originals) ?? void originals.push(at));
  expect(originals.length).toBeGreaterThan(4096);
  expect(rows.length - originals.length).toBeGreaterThan(100);
  expect((await findRepeats(pack(rows), threshold)).map((match) => match?.row)).toEqual(repeats);

  const [keys, queries] = [range(4200), rows.slice(4200)];
  const found = await findSimilar(pack(queries), pack(rows.slice(0, 4200)), threshold);
  expect(found.map((match) => match?.row)).toEqual(queries.map((row) => nearest(row, keys)));
  expect(await findSimilar(pack([]), pack(rows), threshold)).toEqual([]);
  expect(await findSimilar(pack([rows[0]]), pack([]), threshold)).toEqual([undefined]);
});
