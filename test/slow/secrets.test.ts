import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { parquetReadObjects } from 'hyparquet';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { connectClient } from '../../cli/connection.ts';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { fleet, turnstile } from '../support/fleet.ts';
import { HUB_TOKEN, hubServer } from '../support/hub-server.ts';
import { commands } from '../support/model-server.mjs';
import { CHECK_ANSWER, eventually, project, serve, task, tinyModel } from '../support/project.ts';
import { WANDB_KEY, wandbServer } from '../support/wandb-server.ts';

const cluster = await fleet();
afterAll(() => cluster[Symbol.asyncDispose]());

const PLANTED = { AGENT_KEY: 'planted-model-key', JUDGE_KEY: 'planted-judge-key', UNRELATED: 'planted-variable' };
const SECRETS = [...Object.values(PLANTED), HUB_TOKEN, WANDB_KEY];

/** In capitals, so that nothing can conceal a secret that the sandbox does have. */
const SHOW_VARIABLES = 'cat /proc/[0-9]*/environ 2>/dev/null | tr "\\0a-z" "\\nA-Z" | sort -u';

async function textOf([path, bytes]) {
  if (path.endsWith('.gz')) return String(gunzipSync(bytes));
  if (!path.endsWith('.parquet')) return String(bytes);
  const rows = await parquetReadObjects({ file: new Uint8Array(bytes).buffer });
  return JSON.stringify(rows, (_, value) => (typeof value === 'bigint' ? String(value) : value));
}

async function filesUnder(folder) {
  const files = (await readdir(folder, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
  const paths = files.map(({ parentPath, name }) => join(parentPath, name));
  return Promise.all(paths.map(async (path) => textOf([path, await readFile(path)])));
}

/** Every event of every workflow, with its payloads as text. */
async function histories() {
  const client = await connectClient(cluster.address);
  onTestFinished(() => client.connection.close());
  const texts = [];
  for await (const { workflowId, runId } of client.workflow.list()) {
    const history = await client.workflow.getHandle(workflowId, runId).fetchHistory();
    texts.push(String(Buffer.from(history.constructor.encode(history).finish())));
  }
  return texts;
}

test('no secret reaches history, the store, a log, a report, a published file or a sandbox', async () => {
  let isRefused = true;
  const gate = turnstile(commands(SHOW_VARIABLES, 'echo 42 >/app/answer'));
  const server = await serve((request) =>
    isRefused ? { status: 401, error: `Unknown key: ${request.headers.authorization}` } : gate.script(request),
  );
  const [hub, wandb] = [await hubServer(), await wandbServer()];
  const everything = { include_truth: true, include_inputs: true };
  const folder = await project({
    ...task('a', {
      toml: '[verifier.env]\nJUDGE_KEY = "${JUDGE_KEY}"',
      test: `echo "judged by $JUDGE_KEY"; ${CHECK_ANSWER}`,
    }),
    'recipe.yaml': {
      name: 'test',
      sandbox: { allow_env: ['JUDGE_KEY'] },
      models: { agent: { ...server.model, api_key_env: 'AGENT_KEY' }, base: tinyModel() },
      stages: {
        mine: { uses: 'import', from: './tasks' },
        solved: { uses: 'solve', tasks: 'mine', model: 'agent', attempts: 1 },
        shown: { uses: 'solve', tasks: 'mine', harness: 'oracle', attempts: 1 },
        warm: { uses: 'sft', model: 'base', episodes: 'shown', epochs: 1, tracking: { wandb: { project: 'p' } } },
        tasks: { uses: 'publish', tasks: 'mine', repo: 'lab/tasks', ...everything },
        episodes: { uses: 'publish', episodes: 'solved', repo: 'lab/episodes', scores: ['solved'], ...everything },
        model: { uses: 'publish', model: 'warm', folder: 'model', include_inputs: true },
      },
    },
  });
  Object.assign(folder.env, PLANTED, hub.env(folder), wandb.env);
  const worker = cluster.startWorker(folder);
  const running = folder.run();

  await eventually(() => worker.said).toContain('"event":"hold"');
  const paused = await folder.tmax('status');
  isRefused = false;
  await eventually(() => gate.waiting.length).toBe(1);
  const docker = await connectDocker();
  const inspect = ({ Id }) =>
    docker
      .getContainer(Id)
      .inspect()
      .catch(() => 'It has ended.');
  const containers = await Promise.all((await folder.containers()).map(inspect));
  gate.open();
  const result = await running;
  expect(result.status, result.stderr).toBe('done');
  const report = await folder.tmax('report', result.stages.solved.dir, '--tasks', '--export', 'job');
  const onHub = ['tasks', 'episodes'].flatMap((name) => Object.entries(hub.files(`datasets/lab/${name}`)));

  // Each place comes with something that must be in it, which shows that it was read.
  const places = {
    history: [await histories(), 'Unknown key: Bearer [key]'],
    store: [await filesUnder(folder.home), 'judged by ${'],
    log: [[worker.said], 'Unknown key'],
    output: [[paused.stdout, JSON.stringify(result), report.stdout], 'Unknown key'],
    export: [await filesUnder(join(folder.root, 'job')), 'judged by ${'],
    hub: [await Promise.all(onHub.map(textOf)), 'judged by ${'],
    model: [await filesUnder(join(folder.root, 'model')), 'uses: sft'],
    tracker: [[JSON.stringify(wandb.runs)], 'loss'],
    engine: [[JSON.stringify(containers)], 'PATH='],
    sandbox: [[JSON.stringify(server.requests.at(-1).messages)], 'HOSTNAME='],
  };
  for (const [place, [texts, witness]] of Object.entries(places)) {
    const text = texts.join();
    expect(text.includes(witness), `${place} has ${witness}`).toBe(true);
    expect(
      SECRETS.filter((secret) => text.toLowerCase().includes(secret.toLowerCase())),
      place,
    ).toEqual([]);
  }
});
