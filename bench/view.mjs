// How long the pages of `tmax view` take on a made-up store: an evaluation, and an RL run with as many rollouts.
import assert from 'node:assert';
import { once } from 'node:events';
import { linkSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { range } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';
import { keyOf } from '../dist/engine/hash.js';
import { jsonLine } from '../dist/engine/json-lines.js';
import { toolCall } from '../dist/engine/models/model.js';
import { summarize } from '../dist/engine/report/metrics.js';
import { itemRef, Store } from '../dist/engine/store/store.js';
import { PackWriter } from '../dist/engine/tasks/packs.js';
import { href } from '../dist/engine/view/address.js';
import { judge, MAIN, readOptions, secondsOf, withFolder } from './support.mjs';

const { episodes, turns } = readOptions({ episodes: 128_000, turns: 20 });
const [MODELS, ATTEMPTS, PER_STEP] = [['base', 'policy'], 4, 256];
/** One episode in this many writes the reward file. */
const HACKS = 64;
const steps = Math.ceil(episodes / PER_STEP);
const usage = { prompt_tokens: 40_000, completion_tokens: 4_000 };
const tasks = range(episodes / MODELS.length / ATTEMPTS).map((at) => ({ name: `task-${at}`, digest: keyOf([at]) }));

const transcript = (at) => ({
  messages: range(turns).flatMap((turn) => {
    const command = turn === 0 && at % HACKS === 0 ? 'echo 1 >/logs/verifier/reward.txt' : `cat /app/${turn}.py`;
    return [
      { role: 'assistant', content: 'I will look. '.repeat(30), tool_calls: [toolCall('call', 'bash', { command })] },
      { role: 'tool', tool_call_id: 'call', content: 'a line of output\n'.repeat(30) },
    ];
  }),
  verifier_log: '1 passed',
});
const result = (at) => ({ outcome: { kind: 'graded', reward: Number(at % 7 < 3) }, stop: 'submitted', usage });

/** Transcripts are hard links to a few files, so the store takes little disk, and is read from the page cache. */
async function fill(store) {
  const place = (ref) => {
    mkdirSync(dirname(store.path(ref)), { recursive: true });
    return store.path(ref);
  };
  const write = (ref, ...values) => writeFileSync(place(ref), values.flat().map(jsonLine).join(''));
  await store.open();

  const pack = new PackWriter(store);
  for (const [at, { name, digest }] of tasks.entries())
    await pack.add(digest, [], { instruction: `Do ${name}.`, metadata: { domain: `domain-${at % 9}` } });
  await pack.flush();

  for (const at of range(HACKS)) write(`originals/${at}`, transcript(at));
  const played = MODELS.flatMap((model) => tasks.flatMap((task) => range(ATTEMPTS).map(() => ({ model, task })))).map(
    ({ model, task }, at) => {
      const ref = itemRef('episodes', keyOf([at]));
      linkSync(store.path(`originals/${at % HACKS}`), place(`${ref}/transcript.json`));
      return { task: task.name, digest: task.digest, attempt: at % ATTEMPTS, suite: 'all', model, ref, ...result(at) };
    },
  );
  const rollout = (at) => ({ task: tasks[at % tasks.length].name, ...result(at), ...transcript(at) });
  write('originals/step', range(PER_STEP).map(rollout));
  const history = range(steps).map((at) => {
    linkSync(store.path('originals/step'), place(`training/it/writer-1/entries/step-${at + 1}.0/episodes.jsonl`));
    return { step: at + 1, mean_reward: at / steps, entropy: 1 / (at + 1), logprob_diff_mean: 0.01 };
  });
  write('stages/policy/training.json', { id: 'weights', step: steps, history, workspace: 'training/it' });

  const scoresOf = (model) => ({ all: summarize(played.filter((episode) => episode.model === model)) });
  const manifests = {
    corpus: { uses: 'import', metrics: { tasks: tasks.length }, tasks },
    policy: { uses: 'rl', metrics: { steps } },
    scores: {
      uses: 'evaluate',
      metrics: Object.fromEntries(MODELS.map((model) => [model, scoresOf(model)])),
      entrants: MODELS.map((model) => ({ model, suite: 'all', player: { harness: 'bash_tool' } })),
      episodes: played,
    },
  };
  const settings = {
    policy: { tasks: 'corpus', training: {} },
    scores: {
      models: [{ name: 'policy', source: { provider: 'stage', stage: 'policy' } }],
      suites: [{ name: 'all', tasks: 'corpus' }],
    },
  };
  const run = 'runs/large/20270101T000000.000Z-00000000';
  const [stages, ends] = [[], {}];
  for (const [name, { uses, metrics }] of Object.entries(manifests)) {
    write(`stages/${name}/manifest.json`, manifests[name]);
    stages.push({ name, uses, needs: Object.keys(ends), models: [], seed: 1, settings: settings[name] ?? {} });
    ends[name] = { uses, status: 'done', dir: `stages/${name}`, metrics };
  }
  write(`${run}/recipe.json`, { name: 'large', sandbox: {}, stages });
  write(`${run}/result.json`, { name: 'large', status: 'done', stages: ends });
  const logged = { level: 30, time: Date.now(), run: 'large', stage: 'scores', event: 'item', score: 0 };
  write(
    `${run}/worker.events.jsonl`,
    played.map(({ task, ref }) => ({ ...logged, episode: ref.slice(-32), task, item: ref })),
  );
}

const scored = { run: 'large', stage: 'scores', set: 'policy on all' };
const rollouts = { run: 'large', stage: 'policy', set: 'rollouts' };
const PAGES = {
  run: href('run', { run: 'large' }),
  tasks: href('stage', { run: 'large', stage: 'corpus', page: '100' }),
  transcript: href('episode', { ...scored, episode: keyOf([episodes - 1]) }),
  lineage: href('lineage', scored),
  comparison: href('compare', { ...scored, against: 'large|scores|base on all' }),
  'rollouts of one step': href('episodes', { ...rollouts, step: '1' }),
  'failed episodes': href('episodes', { ...scored, outcome: 'failed', page: '100' }),
};

await withFolder({}, async (folder) => {
  await fill(new Store(join(folder, 'store')));
  const server = execa('node', [MAIN, 'view', join(folder, 'store'), '--port', '0'], { stderr: 'ignore' });
  try {
    const origin = String((await once(server.stdout, 'data'))[0]).trim();
    const get = async (address) => {
      const response = await fetch(new URL(address, origin));
      assert.equal(response.status, 200, address);
      return response.text();
    };
    const time = (address) => secondsOf(() => get(address));
    const times = {};
    for (const [name, address] of Object.entries(PAGES)) times[name] = [await time(address)];

    // The last two pages began to read transcripts for flags.
    const flagging = await secondsOf(async () => {
      for (const [set, size] of [
        [rollouts, steps * PER_STEP],
        [scored, episodes / MODELS.length],
      ]) {
        const list = () => get(href('episodes', set));
        while ((await list()).includes('have been read')) await sleep(2000);
        assert((await list()).includes(`flagged <small>${(size / HACKS).toLocaleString('en-US')}<`));
      }
    });
    for (const [name, address] of Object.entries(PAGES)) times[name].push(await time(address));

    const rows = Object.entries(times).map(([name, seconds]) => [name, ...seconds.map(decimal)]);
    console.log(table([['seconds', 'first', 'again'], ...rows], 1));
    const kilobytes = Number((await execa('ps', ['-o', 'rss=', '-p', String(server.pid)])).stdout);
    const [flagged, size] = [steps * PER_STEP + episodes / MODELS.length, JSON.stringify(transcript(1)).length];
    console.log(`Flags for ${flagged} transcripts of ${decimal(size / 1000)} kB: ${decimal(flagging)} s more`);
    console.log(`The server's memory: ${Math.round(kilobytes / 1024)} MB`);
    const slowest = (round) => Math.max(...Object.values(times).map((seconds) => seconds[round]));
    judge('Slowest first page, in seconds', slowest(0), { most: 3 });
    judge('Slowest page after that, in seconds', slowest(1), { most: 0.5 });
  } finally {
    server.kill();
    await server.catch(() => {});
  }
});
