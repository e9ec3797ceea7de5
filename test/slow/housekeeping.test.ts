import { readdir, utimes } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ownerLabels } from '../../engine/sandbox/docker-leftovers.ts';
import { markOf } from '../../engine/sandbox/image-use.ts';
import { startDocker } from '../support/engines.ts';
import { BASE_IMAGE, project, readJson, solving, task } from '../support/project.ts';

const built = (name) =>
  task(name, {
    files: {
      'task.toml': '[environment]\nallow_internet = false',
      'environment/Dockerfile': `FROM ${BASE_IMAGE}\nRUN head -c 20000000 /dev/urandom >/${name}`,
    },
  });

test('fetch builds ahead, and gc frees only what no kept run, live worker or other store has', async () => {
  const { docker, address, stop } = await startDocker();
  onTestFinished(stop);
  const top = { sandbox: { build_network: 'none', concurrency: 1 } };
  const folder = await project({ ...built('a'), ...built('b'), ...solving(null, { harness: 'oracle' }, top) });
  folder.env.DOCKER_HOST = address;
  const json = async (...args) => JSON.parse((await folder.tmax(...args, '--json')).stdout);
  const images = async () =>
    (await docker.listImages({ filters: { reference: ['tmax-task'] } })).map(({ Id }) => Id).sort();

  expect(await json('fetch', 'recipe.yaml')).toMatchObject({ stages: ['mine'], images: 2, failures: [] });
  const fetched = await images();
  expect(fetched).toHaveLength(2);
  expect((await folder.run()).stages).toMatchObject({
    mine: { reused: true },
    solved: { metrics: { mean_reward: 1 } },
  });
  expect(await images()).toEqual(fetched);

  await folder.write({ 'tasks/b/instruction.md': 'b: reworded.' });
  const { stages } = await folder.run();
  expect((await json('gc', '--min-age', '0')).freed).toEqual({});
  expect((await json('gc', '--keep', '1')).freed).toEqual({});
  const collect = ['gc', '--keep', '1', '--forget', 'test.fetch', '--min-age', '0'];
  const freed = { runs: { items: 2 }, stages: { items: 2 }, episodes: { items: 1 }, tasks: { items: 1 } };
  expect((await json(...collect, '--dry-run')).freed).toMatchObject(freed);

  const { id } = await readJson(folder.home, 'store.json');
  const deadPid = 2 ** 22 + 1;
  for (const [name, Labels] of Object.entries({
    orphan: ownerLabels(id, deadPid),
    live: ownerLabels(id),
    foreign: ownerLabels('another', deadPid),
    contained: { ...ownerLabels(id), 'tmax.owner': `${hostname()}/1:${deadPid}` },
  })) {
    await docker.createContainer({ name, Image: BASE_IMAGE, Cmd: ['true'], Labels });
  }
  const { LayersSize } = await docker.df();
  await folder.write({ 'temporal.config.ts': `export const host = { image_budget_gb: ${LayersSize / 1e9 - 0.01} };` });
  expect(await json(...collect)).toMatchObject({ freed, images: [] });
  const left = (await docker.listContainers({ all: true })).map(({ Names }) => Names[0]);
  expect(left.sort()).toEqual(['/contained', '/foreign', '/live']);
  expect(await folder.episodes(stages.solved)).toHaveLength(2);
  expect(await readdir(join(stages.mine.dir, 'b'))).toContain('instruction.md');
  expect((await folder.plan('--set', 'stages.solved.attempts=2')).solved).toMatchObject({ total: 4, pending: 2 });

  // Both images have now been idle for long, and removing one is enough.
  for (const [place, image] of fetched.entries()) await utimes(markOf(image), 1000 - place, 1000 - place);
  expect((await json('gc')).images).toHaveLength(1);
  expect(await images()).toEqual([fetched[0]]);
  expect((await folder.run('--set', 'stages.solved.attempts=2')).stages.solved.metrics.mean_reward).toBe(1);
});
