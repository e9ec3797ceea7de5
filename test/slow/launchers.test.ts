import { beforeAll, describe, expect, test, vi } from 'vitest';
import { launcherContract, schedulerContract, site } from '../support/launcher-contract.ts';
import { BASE_IMAGE, eventually } from '../support/project.ts';
import { FAR_HOST, startSlurm } from '../support/slurm.ts';

describe('docker', () => {
  const settings = { launcher: 'docker', docker: { image: BASE_IMAGE } };
  launcherContract(settings);
  schedulerContract(settings);

  test('an engine that cannot give the GPUs fails the stage', async () => {
    const { open } = await site(settings, { gpus_per_node: 64 });
    await expect(open()).rejects.toMatchObject({ name: 'FatalError', message: expect.stringContaining('GPU') });
  });
});

describe('slurm', () => {
  const settings = { launcher: 'slurm' };
  let slurm;
  beforeAll(async () => {
    slurm = await startSlurm();
    for (const [name, value] of Object.entries(slurm.env)) vi.stubEnv(name, value);
    return slurm.stop;
  });
  launcherContract(settings);
  schedulerContract(settings);

  test('a job gets all its nodes and GPUs at once, and is warned of its time limit and told of its end', async () => {
    const options = ['--partition=two', '--time=5'];
    const { open, shell, log } = await site({ ...settings, slurm: { options } }, { nodes: 2, gpus_per_node: 3 });
    await using job = await open();
    const show = 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES';
    const exits = await job.run([shell('a', show), shell('b', show, { node: 1, gpus: { first: 1, count: 2 } })]);
    await Promise.all(exits);
    const names = job.hosts.map((host) => (host === FAR_HOST ? 'far' : 'near'));
    expect(names.toSorted()).toEqual(['far', 'near']);
    expect([await log('a'), await log('b')]).toEqual([`${names[0]} 0,1,2\n`, `${names[1]} 1,2\n`]);

    await eventually(() => job.ending.aborted).toBe(true);
    await slurm.command('scancel', (await slurm.jobs()).at(-1).id);
    await eventually(() => job.signal.reason?.message).toMatch(/ended: (CANCELLED|COMPLETING)/);
  });

  test('cancelling takes a waiting job out of the queue, and a job that Slurm refuses fails the stage', async () => {
    const work = new AbortController();
    const waiting = (await site({ ...settings, slurm: { options: ['--hold'] } })).open(work.signal);
    const lastState = async () => (await slurm.jobs()).at(-1)?.state;
    await eventually(lastState).toBe('PENDING');
    work.abort(new Error('CANCELLED'));
    await expect(waiting).rejects.toThrow('CANCELLED');
    expect(await lastState()).toBe('CANCELLED');

    const { open } = await site({ ...settings, slurm: { options: ['--partition=none'] } });
    await expect(open()).rejects.toMatchObject({ name: 'FatalError', message: expect.stringContaining('partition') });
  });
});
