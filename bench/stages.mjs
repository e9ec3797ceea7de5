// Every kind of stage through both interfaces, and then every command, on a small and a large input. The recipe grows
// by one stage at a time, so each time is that of a whole command which makes one stage and reuses the others.
import assert from 'node:assert';
import { on } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { table } from '../dist/cli/output.js';
import { startLocalServer } from '../dist/cli/temporal-server.js';
import { range } from '../dist/engine/collections.js';
import { decimal } from '../dist/engine/format.js';
import { learnerPython } from '../dist/engine/hosts/python.js';
import { temporalBinary } from '../dist/engine/hosts/temporal-binary.js';
import { Random } from '../dist/engine/random.js';
import { commands, modelServer } from '../test/support/model-server.mjs';
import { image } from './engine.mjs';
import { MAIN, readOptions, secondsOf, taskFiles, tmax, withFolder } from './support.mjs';

const { sizes } = readOptions({ sizes: [8, 128] });
const IMPORTED_PER_TASK = 32;

const { model, close } = await modelServer(commands('ls', 'pwd'), { record: false });
const player = { harness: 'command_tags', prompts: 'terse', max_steps: 2, max_tokens: 16 };
const stagesOf = (size) => ({
  generate: { count: size },
  import: { from: 'tasks' },
  filter: { tasks: 'import', decontaminate: { against: 'generate' } },
  combine: { tasks: ['filter', 'generate'] },
  solve: { tasks: 'generate', harness: 'oracle', play_as: 'command_tags', prompts: 'terse' },
  analyze: { tasks: 'combine', episodes: 'solve' },
  sft: { model: 'tiny', episodes: 'solve', batch_size: 4, epochs: 1 },
  rl: {
    ...{ ...player, model: 'sft', tasks: 'generate', uniform_groups: 'keep' },
    ...{ steps: size / 8, group_size: 4, groups_per_step: 2 },
  },
  evaluate: { models: ['served'], suites: { all: { tasks: 'generate', attempts: 1 } } },
  publish: { tasks: 'combine', folder: 'published' },
});

function filesOf(size) {
  const tasks = range(size * IMPORTED_PER_TASK).map((index) => {
    const random = new Random(index);
    const instruction = range(150).map(() => random.integer(0, 9999).toString(36));
    const test = 'echo 1 >/logs/verifier/reward.txt';
    return taskFiles(`tasks/${index}`, { image, user: 'agent', instruction: instruction.join(' '), test });
  });
  return Object.assign({}, ...tasks);
}

async function timeStages(folder, size, tiny, run) {
  const recipe = { name: 'bench', models: { served: model, tiny }, stages: {} };
  const times = {};
  for (const [uses, settings] of Object.entries(stagesOf(size))) {
    recipe.stages[uses] = { uses, ...settings };
    await writeFile(join(folder, 'recipe.yaml'), JSON.stringify(recipe));
    times[uses] = await secondsOf(async () => assert.equal((await run()).stages[uses].status, 'done'));
  }
  return { ...times, 'all reused': await secondsOf(run) };
}

async function throughTmax(folder, size, tiny) {
  const run = async () => JSON.parse((await tmax(folder, 'run', 'recipe.yaml', '--json')).stdout);
  const times = await timeStages(folder, size, tiny, run);
  const { dir } = (await run()).stages.evaluate;
  for (const [name, args] of Object.entries({
    plan: ['recipe.yaml'],
    status: [],
    report: [dir, '--tasks', '--export', 'job'],
    view: ['--save', 'report.html'],
    fetch: ['recipe.yaml'],
    shell: ['tasks/0', '--grade'],
    gc: ['--keep', '1', '--min-age', '0'],
    init: ['train', 'new.yaml'],
  })) {
    const command = tmax(folder, name, ...args);
    command.stdin.end();
    times[`tmax ${name}`] = await secondsOf(() => command);
  }
  return times;
}

/** The server and the worker are up before the clock starts. */
async function throughTemporal(folder, size, tiny) {
  const server = await startLocalServer();
  const env = { TEMPORAL_ADDRESS: server.address, TMAX_HOME: join(folder, '.tmax') };
  const worker = execa('node', [MAIN, 'worker'], { cwd: folder, env, reject: false });
  const binary = await temporalBinary();
  const workflow = (...args) => execa(binary, ['workflow', ...args, '--workflow-id', 'bench'], { env });
  const input = JSON.stringify({ recipe: join(folder, 'recipe.yaml') });
  try {
    for await (const [said] of on(worker.stderr, 'data', { close: ['end'] })) if (said.includes('Polling')) break;
    return await timeStages(folder, size, tiny, async () => {
      await workflow('start', '--type', 'experiment', '--task-queue', 'tmax', '--input', input);
      return JSON.parse((await workflow('result', '--output', 'json')).stdout).result;
    });
  } finally {
    worker.kill();
    await worker;
    await server[Symbol.asyncDispose]();
  }
}

const columns = {};
await withFolder({}, async (weights) => {
  await execa(await learnerPython(), ['learner/tests/tiny_model.py', weights]);
  const tiny = { provider: 'huggingface', model: weights };
  for (const size of sizes) {
    for (const [name, through] of Object.entries({ tmax: throughTmax, temporal: throughTemporal }))
      columns[`${name}, ${size}`] = await withFolder(filesOf(size), (folder) => through(folder, size, tiny));
  }
}).finally(close);

const times = Object.values(columns);
const rows = Object.keys(times[0]).map((name) => [name, ...times.map((own) => (own[name] ? decimal(own[name]) : ''))]);
console.log(table([['seconds', ...Object.keys(columns)], ...rows], 1));
