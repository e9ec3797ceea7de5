import { readdir, readFile, readlink, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { exists, Store } from '../../engine/store/store.ts';
import { Workspace } from '../../engine/store/workspace.ts';
import { logged, smallDisk } from '../support/fleet.ts';
import { childrenOf, eventually, project, task, tinyModel } from '../support/project.ts';
import { pipeline, solver } from '../support/tiny-training.ts';

const recipe = (stages) => ({
  'recipe.yaml': { name: 'faults', sandbox: { concurrency: 2 }, models: { base: tinyModel() }, stages },
});
const messages = [
  { role: 'user', content: 'Go.' },
  { role: 'assistant', content: 'No.' },
];
const rows = { 'rows.jsonl': `${JSON.stringify({ messages })}\n` };
const sft = { uses: 'sft', model: 'base', episodes: { file: './rows.jsonl' }, precision: 'float32' };
const workspaces = ({ home }) => readdir(join(home, 'training'));
const reaches = (folder, least) =>
  eventually(async () => (await folder.events()).some(({ step }) => step >= least)).toBe(true);

test('a crash after progress uses up no try, and a stage that is taken over does not take its workspace back', async () => {
  const folder = await project({
    ...rows,
    ...recipe({ warm: { ...sft, epochs: 10_000 } }),
    'temporal.config.ts': 'export const retry = { attempts: 1 };',
  });
  const running = folder.tmax('run', 'recipe.yaml', '--json');
  await reaches(folder, 2);
  process.kill((await childrenOf(running.pid)).find(({ command }) => command.includes('tmax_learner')).pid, 'SIGKILL');
  await eventually(async () => (await folder.events()).some(({ event }) => event === 'retry')).toBe(true);
  await reaches(folder, (await folder.events()).findLast(({ step }) => step).step + 1);

  await Workspace.claim(new Store(folder.home), `training/${(await workspaces(folder))[0]}`);
  expect(JSON.parse((await running).stdout).stages.warm.error).toContain('Another run has taken over');
});

test('a disk with no room for a checkpoint pauses training, and uses up no try', async () => {
  const folder = await project({
    ...rows,
    ...recipe({ warm: { ...sft, epochs: 2 } }),
    'temporal.config.ts': 'export const retry = { attempts: 1 };',
  });
  await using _ = await smallDisk(folder.home, 32);
  const filler = join(folder.home, 'filler');
  await writeFile(filler, Buffer.alloc(32 * 2 ** 20 - 200_000));
  const running = folder.run('--set', 'max_outage_s=600');
  await eventually(() => logged(folder, 'hold', 'warm')).toMatchObject([
    { detail: expect.stringMatching(/The learner failed.*No space left/) },
  ]);
  await rm(filler);
  expect((await running).status).toBe('done');
});

test('stages of one run that differ only in what they keep train side by side', async () => {
  const folder = await project({
    ...rows,
    ...recipe({ warm: { ...sft, epochs: 2, sweep: { save_every: [1, 2] } } }),
    'temporal.config.ts': 'export const slots = { gpus: 2 };',
  });
  const { status, stderr } = await folder.run();
  expect(status, stderr).toBe('done');
  expect(await workspaces(folder)).toHaveLength(2);
});

test('a broken task among good ones is no outage, and a batch that fails the mismatch check is not kept', async () => {
  const folder = await project({
    ...task('good'),
    ...task('broken', { files: { 'task.toml': '', 'environment/Dockerfile': 'FROM scratch\nRUN ["/missing"]\n' } }),
    'prompts.yaml': pipeline()['prompts.yaml'],
    'rank.ts': 'export default ({ member }) => member;',
    ...recipe({
      mine: { uses: 'import', from: './tasks' },
      policy: {
        ...{ uses: 'rl', model: 'base', tasks: 'mine', ...solver, max_steps: 1, max_tokens: 12, unsubmitted: 'zero' },
        ...{ steps: 1, group_size: 2, groups_per_step: 16, async_steps: 0, reward: './rank.ts' },
        // Rounding alone passes this. In bfloat16, sampling and training can agree to the last bit.
        ...{ precision: 'float32', max_logprob_mismatch: 1e-12 },
      },
    }),
  });
  const { stages, stderr } = await folder.run();
  expect(stages.policy.error, stderr).toContain('over max_logprob_mismatch');
  const events = (await folder.events()).map(({ event }) => event);
  expect(events).toContain('lost');
  expect(events).not.toContain('hold');
  const [key] = await workspaces(folder);
  expect(await readdir(join(folder.home, 'training', key, 'writer-1', 'entries'))).toEqual([]);
});

/** Python runs this as it starts. The second rank waits in its first backward pass, and then has no memory. */
const CRAMPED = `import os, time
if os.environ.get("RANK") == "1":
    import torch
    def backward(*_):
        open(os.environ["HELD"], "w").close()
        while os.path.exists(os.environ["HELD"]):
            time.sleep(0.1)
        torch.empty(2**60, dtype=torch.uint8)
    torch.Tensor.backward = backward
`;

const descendantsOf = async (parent) =>
  (await Promise.all((await childrenOf(parent)).map(async (child) => [child, await descendantsOf(child.pid)]))).flat(2);

/** The addresses that a process listens on for TCP, as /proc spells them. */
async function listeningAddresses({ pid }) {
  const links = (await readdir(`/proc/${pid}/fd`)).map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => ''));
  const sockets = await Promise.all(links);
  const tables = await Promise.all(
    ['tcp', 'tcp6'].map((name) => readFile(`/proc/net/${name}`, 'utf8').catch(() => '')),
  );
  const rows = tables.flatMap((table) => table.split('\n').map((row) => row.trim().split(/\s+/)));
  return rows
    .filter((row) => row[3] === '0A' && sockets.includes(`socket:[${row[9]}]`))
    .map((row) => row[1].slice(0, -5));
}

test('two ranks on one host listen only on loopback, and running out of memory is not tried again', async () => {
  const folder = await project({ ...rows, ...recipe({ warm: sft }), 'sitecustomize.py': CRAMPED });
  const env = { PYTHONPATH: folder.root, HELD: join(folder.root, 'held'), CUDA_VISIBLE_DEVICES: '' };
  const gpus = `gpus=${JSON.stringify({ learner: { gpus: 2 }, env })}`;
  const running = folder.tmax('run', 'recipe.yaml', '--json', '--set', gpus);
  await eventually(() => exists(env.HELD)).toBe(true);
  const learners = (await descendantsOf(running.pid)).filter(({ command }) => /python.* -m tmax_learner/.test(command));
  const addresses = (await Promise.all(learners.map(listeningAddresses))).flat();
  await rm(env.HELD);

  expect(JSON.parse((await running).stdout).stages.warm.error).toContain('out of memory; use shorter sequences');
  expect((await folder.events()).filter(({ event }) => event === 'retry')).toEqual([]);
  expect(new Set(addresses)).toEqual(new Set(['0100007F']));
});
