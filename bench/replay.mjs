// Replays what tmax-9b really sent in 100 published trials through `tmax run`, in sandboxes with no network.
// With --tmax it runs them under reproduce-tmax-9b.yaml, and compares the requests with the published ones.
import assert from 'node:assert';
import { mkdir, mkdtemp, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { isDeepStrictEqual, parseArgs } from 'node:util';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { compilePrompts, readPrompts } from '../dist/engine/agent/prompts.js';
import { baseImageName } from '../dist/engine/hosts/base-image.js';
import { setUp } from '../dist/engine/hosts/setup.js';
import { readYaml } from '../dist/engine/recipe/yaml-file.js';
import { exists, readJson } from '../dist/engine/store/store.js';
import { call, modelServer, SUBMIT } from '../test/support/model-server.mjs';

const ARCHIVE = resolve('../shared/data/published-tb2-jobs.tar.xz');
const COMMAND_TIMEOUT_S = 3;
const HUNG_AFTER_MS = 3600 * 1000;
const { values: options } = parseArgs({
  options: { tmax: { type: 'boolean' }, image: { type: 'string' }, concurrency: { type: 'string', default: '4' } },
});
if (!(await exists(ARCHIVE))) {
  console.log(`Skipped: the published trajectories are not at ${ARCHIVE}`);
  process.exit();
}

const repliesOf = (messages) => messages.filter(({ role }) => role === 'assistant');
const callsOf = (messages) => repliesOf(messages).flatMap(({ tool_calls }) => tool_calls ?? []);

async function readTrials(folder) {
  await execa('tar', ['-xf', ARCHIVE, '-C', folder]);
  const trials = [];
  for (const name of await readdir(join(folder, 'tmax-9b'))) {
    const path = join(folder, 'tmax-9b', name, 'agent', 'trajectory.json');
    if (await exists(path)) trials.push({ name, messages: await readJson(path) });
  }
  return trials;
}

/** Counts how often each comparison with the published messages held. */
const agreement = new Map();
function check(what, ours, published) {
  const [same, all] = agreement.get(what) ?? [0, 0];
  agreement.set(what, [same + Number(isDeepStrictEqual(ours, published)), all + 1]);
}

function checkRequest({ messages, temperature, top_p, max_tokens }, trial) {
  const said = ({ content, tool_calls }) => [
    content ?? '',
    tool_calls?.map(({ id, function: call }) => [id, call]) ?? [],
  ];
  const replies = repliesOf(messages);
  check('sampling settings', [temperature, top_p, max_tokens], [0.7, 0.95, 16_384]);
  check('system and task messages', messages.slice(0, 2), trial.messages.slice(0, 2));
  check('earlier replies', replies.map(said), repliesOf(trial.messages).slice(0, replies.length).map(said));
}

/** The sandboxes here print other things, so each published result is taken apart and laid out again. */
function checkResults({ messages }, { observe }) {
  for (const { content } of messages.filter(({ role }) => role === 'tool')) {
    const [, shown, exit_code] = /^(.*)\n\n\(exit_code=(-?\d+)\)$/s.exec(content) ?? [];
    if (shown === undefined) continue;
    const cut = /-- HEAD \(\d+ chars\) ----\n(.*)\n---- (\d+) chars elided ----\n.*? ----\n(.*)$/s.exec(shown);
    const output = cut ? cut[1] + '.'.repeat(cut[2]) + cut[3] : shown;
    check(
      cut ? 'results that were cut' : 'whole results',
      observe({ head: `${output}\n`, omitted: 0, tail: '', exit_code }),
      content,
    );
  }
}

if (!options.image) await setUp({ learner: false }, () => {});
const folder = await mkdtemp(join(tmpdir(), 'tmax-replay-'));
const trials = await readTrials(folder);
const { scores } = (await readYaml('recipes/reproduce-tmax-9b.yaml')).data.stages;
const prompts = options.tmax ? await readPrompts(scores.prompts, '.') : undefined;
const [before, after] = prompts?.tmax.instance_template.split('{{task}}') ?? [];
for (const trial of trials) {
  trial.instruction = prompts ? trial.messages[1].content.slice(before.length, -after.length) : trial.name;
  if (prompts) checkResults(trial, compilePrompts(prompts));
}

// Trials of one task open alike. After the first turn, the id of the first call tells them apart.
const unstarted = new Set(trials);
const server = await modelServer(
  (request) => {
    const first = callsOf(request.messages)[0]?.id;
    const trial = first
      ? trials.find(({ messages }) => callsOf(messages)[0].id === first)
      : [...unstarted].find(({ instruction }) => request.task.includes(instruction));
    if (!trial) return { status: 400, error: 'This episode was started twice.' };
    unstarted.delete(trial);
    if (prompts) checkRequest(request, trial);
    const { content, tool_calls } = repliesOf(trial.messages)[request.turn] ?? { tool_calls: [call(SUBMIT)] };
    return { content, tool_calls };
  },
  { record: false },
);

const image = options.image ?? (await baseImageName());
const files = Object.fromEntries(
  trials.flatMap(({ name, instruction }) => [
    [`tasks/${name}/task.toml`, `[environment]\ndocker_image = ${JSON.stringify(image)}\nallow_internet = false`],
    [`tasks/${name}/instruction.md`, instruction],
    [`tasks/${name}/tests/test.sh`, '#!/bin/bash\necho 1 >/logs/verifier/reward.txt'],
  ]),
);
files['recipe.yaml'] = JSON.stringify({
  extends: 'reproduce-tmax-9b',
  sandbox: { network: 'none', concurrency: Number(options.concurrency) },
  models: { 'tmax-9b': server.model },
  stages: {
    'terminal-bench': { from: './tasks' },
    scores: {
      suites: { 'terminal-bench': { attempts: 1 } },
      command_timeout_s: COMMAND_TIMEOUT_S,
      ...(!prompts && { prompts: null, max_output_chars: null }),
    },
  },
});

try {
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, path)), { recursive: true });
    await writeFile(join(folder, path), content);
  }
  const store = join(folder, 'store');
  const { stdout } = await execa('node', [resolve('dist/cli/main.js'), 'run', 'recipe.yaml', '--json'], {
    cwd: folder,
    env: { TMAX_HOME: store, TEMPORAL_ADDRESS: undefined },
    stderr: 'inherit',
    timeout: HUNG_AFTER_MS,
  });
  const stage = JSON.parse(stdout).stages.scores;
  const metrics = stage.metrics['tmax-9b']['terminal-bench'];
  const published = new Set(trials.flatMap(({ messages }) => callsOf(messages).map(({ id }) => id)));
  const answers = [];
  for (const { task, ref, outcome } of (await readJson(join(stage.dir, 'manifest.json'))).episodes) {
    if (outcome.kind !== 'graded') console.log(`${task}: ${outcome.cause}: ${outcome.detail}`);
    const { messages } = await readJson(join(store, ref, 'transcript.json'));
    answers.push(...messages.filter(({ tool_call_id }) => published.has(tool_call_id)));
  }

  const rows = [
    ['episodes', `${metrics.episodes} of ${trials.length}`],
    ['calls answered', `${answers.length} of ${published.size}`],
    [`stopped after ${COMMAND_TIMEOUT_S} s`, answers.filter(({ content }) => content.endsWith('=124)')).length],
    ['ungraded', metrics.ungraded],
    ['lost', metrics.lost],
    ...[...agreement].map(([what, [same, all]]) => [`${what} as published`, `${same} of ${all}`]),
  ];
  console.log(
    table(
      rows.map((row) => row.map(String)),
      1,
    ),
  );
  assert.equal(metrics.episodes, trials.length, 'no episode may be lost');
  assert.equal(answers.length, published.size, 'every call must get an answer');
  for (const [what, [same, all]] of agreement) assert.equal(same, all, `${what} must be as published`);
} finally {
  server.close();
  await rm(folder, { recursive: true });
}
