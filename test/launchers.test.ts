import { appendFile } from 'node:fs/promises';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { range } from '../engine/collections.ts';
import { wordsFromNow } from '../engine/launchers/logs.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { balanced } from '../engine/serving/balance.ts';
import { place } from '../engine/serving/placement.ts';
import { launcherContract, site } from './support/launcher-contract.ts';
import { project, solving, task, tinyModel } from './support/project.ts';

describe('local', () => {
  launcherContract({ launcher: 'local' });

  test('each process sees its own share of the visible GPUs', async () => {
    vi.stubEnv('CUDA_VISIBLE_DEVICES', '4,5,GPU-abc');
    onTestFinished(() => void vi.unstubAllEnvs());
    const { open, shell, log } = await site({ launcher: 'local' });
    const shares = { a: [0, 1], b: [1, 2], cpu: [0, 0], greedy: [2, 2] };
    await using job = await open();
    const exits = await job.run(
      Object.entries(shares).map(([name, [first, count]]) =>
        shell(name, 'printf "[$CUDA_VISIBLE_DEVICES]"', { gpus: { first, count } }),
      ),
    );
    expect(await Promise.all(exits)).toEqual([0, 0, 0, 2]);
    expect(await Promise.all(Object.keys(shares).map(log))).toEqual([
      '[4]',
      '[5,GPU-abc]',
      '[]',
      expect.stringContaining('needs 4 GPUs'),
    ]);
  });

  test("a process gets nothing from the user's start-up file", async () => {
    vi.stubEnv('HOME', (await project({ '.bashrc': 'export PLANTED=key' })).root);
    onTestFinished(() => void vi.unstubAllEnvs());
    const { open, shell, log } = await site({ launcher: 'local' });
    await using job = await open();
    await Promise.all(await job.run([shell('seen', 'printf "[$PLANTED]"')]));
    expect(await log('seen')).toBe('[]');
  });
});

test('no GPU is given twice or beyond a host, and no host is asked for in vain', () => {
  const upTo = (max) => fc.integer({ min: 1, max });
  const settings = fc.record({
    per_node: fc.constantFrom(undefined, 4, 8),
    learner: fc.record({ nodes: upTo(3), gpus: upTo(4) }),
    sampler: fc.record({ engine: fc.constant('vllm'), replicas: upTo(20), tensor_parallel: upTo(4) }),
  });
  const property = fc.property(settings, fc.boolean(), (gpus, trains) => {
    const { nodes, gpus_per_node, learner, replicas } = place(gpus, { trains, samples: true });
    const places = [...learner, ...replicas];
    const taken = places.flatMap(({ node, gpus }) => range(gpus.count).map((at) => `${node} ${gpus.first + at}`));
    const { sampler } = gpus;
    const wanted = (trains ? gpus.learner.nodes * gpus.learner.gpus : 0) + sampler.replicas * sampler.tensor_parallel;
    expect(new Set(taken).size).toBe(wanted);
    expect(new Set(places.map(({ node }) => node))).toEqual(new Set(range(nodes)));
    expect(Math.max(...places.map(({ gpus }) => gpus.first + gpus.count))).toBe(gpus_per_node);
    if (gpus.per_node) expect(gpus_per_node).toBeLessThanOrEqual(gpus.per_node);
    else expect(nodes).toBe(trains ? gpus.learner.nodes : 1);
  });
  fc.assert(property, { seed: 1 });

  const sampler = { engine: 'vllm', replicas: 48, tensor_parallel: 1 };
  const paper = place({ per_node: 8, learner: { nodes: 2, gpus: 8 }, sampler }, { trains: true, samples: true });
  expect(paper).toMatchObject({ nodes: 8, gpus_per_node: 8 });
});

test('an episode goes to the least busy replica, and stays there', async () => {
  const never = new Promise(() => {});
  const model = balanced(['a', 'b', 'c'].map((name) => () => ({ reply: async (hangs) => (hangs ? never : name) })));
  const stuck = model();
  stuck.reply(true);
  const others = range(4).map(() => model());
  const chosen = [];
  for (const episode of others) chosen.push(await episode.reply(false));
  expect(chosen).toEqual(['b', 'c', 'b', 'c']);
  expect(await Promise.all([stuck, ...others].map((episode) => episode.reply(false)))).toEqual(['a', ...chosen]);
});

test('a stage overrides single keys of gpus, and what cannot be placed is refused', async () => {
  const gpus = { launcher: 'slurm', per_node: 8, sampler: { engine: 'vllm', replicas: 12 } };
  const { root } = await project({ ...task('a'), ...solving(tinyModel(), {}, { gpus }) });
  const load = (...set) => loadRecipe({ recipe: `${root}/recipe.yaml`, set });
  const { stages } = await load('stages.solved.gpus.sampler.tensor_parallel=2');
  expect(stages[1].gpus).toMatchObject({ launcher: 'slurm', sampler: { replicas: 12, tensor_parallel: 2 } });

  const faults = {
    'gpus.launcher=local': /gpus.launcher: "local" has one host.* need 2/,
    'gpus.launcher=docker': /gpus.docker.image: is required/,
    'gpus.learner.gpus=9': /gpus.learner.gpus: is more than per_node/,
    'gpus.sampler.engine=learner': /gpus.sampler.engine: must be vllm/,
    'stages.solved.gpus.sampler.replica=2': /stages.solved.gpus.sampler.replica: unknown key/,
    'stages.mine.gpus.per_node=4': /stages.mine.gpus: unknown key/,
  };
  for (const [edit, fault] of Object.entries(faults)) await expect(load(edit)).rejects.toThrow(fault);
  expect((await load('gpus.launcher=docker').catch(String)).match(/is required/g)).toHaveLength(1);
});

test("an earlier try's last words are not taken for this one's", async () => {
  const { root } = await project({ log: 'cannot load the model\n' });
  const words = await wordsFromNow(`${root}/log`);
  expect(await words(100)).toBe('');
  await appendFile(`${root}/log`, 'Killed\n');
  expect([await words(100), await words(4)]).toEqual(['Killed', 'led']);
});
