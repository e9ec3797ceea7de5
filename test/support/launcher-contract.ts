import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { execa } from 'execa';
import { expect, test, vi } from 'vitest';
import { launch } from '../../engine/launchers/launch.ts';
import { validated } from '../../engine/recipe/validate.ts';
import { Store } from '../../engine/store/store.ts';
import { Gpus } from '../../schemas/gpus.ts';
import { eventually, project } from './project.ts';

/** A store, and ways to ask for one job in it as successive workers would. */
export async function site(settings, request = {}) {
  const store = new Store((await project()).home);
  await store.open();
  const name = randomUUID();
  return {
    store,
    open: (signal = new AbortController().signal, more = {}) =>
      launch(
        { name, nodes: 1, gpus_per_node: 0, mounts: [], secrets: {}, ...request, ...more },
        { settings: validated(Gpus, { data: structuredClone(settings) }), store, signal },
      ),
    shell: (name, script, more = {}) => ({
      ...{ name, node: 0, command: ['bash', '-c', script], cwd: store.root, log: store.path(`${name}.log`) },
      ...more,
    }),
    log: (name) => readFile(store.path(`${name}.log`), 'utf8').catch(() => ''),
    /** Whether a `holder` is alive. A lock can be seen across process namespaces, and ends with its holder. */
    isHeld: async () => (await execa('flock', ['-n', store.path('lock'), 'true'], { reject: false })).failed,
  };
}

/** It ignores its input, and leaves the work to a child. */
const HOLDER = 'flock lock bash -c "echo started; sleep 1000" & wait';

export function launcherContract(settings) {
  test('processes get their words and variables unchanged, and no key but their own, which reaches no file', async () => {
    for (const name of ['WRITER', 'HF_TOKEN']) vi.stubEnv(name, 'hunter2-of-the-worker');
    const { store, open, shell, log } = await site(settings, { secrets: { KEY: 'hunter2' } });
    const TEXT = `it's $(not) "run"\n*`;
    await using job = await open();
    const exits = await job.run([
      shell('text', 'echo "$TEXT"; exit 7', { env: { TEXT } }),
      shell('secret', 'echo ${#KEY} >&2'),
      shell('all', 'env -u KEY'),
      shell('missing', '', { command: ['no-such-program'] }),
    ]);
    expect(await Promise.all(exits)).toEqual([7, 0, 0, 127]);
    expect(await log('all')).toContain('PATH=');
    expect([await log('text'), await log('secret'), job.hosts]).toEqual([`${TEXT}\n`, '7\n', ['127.0.0.1']]);
    expect(await execa('grep', ['-r', 'hunter2', store.root], { reject: false })).toMatchObject({ exitCode: 1 });
  });

  test('new processes replace the old, and cancelling ends them with their children', async () => {
    const { open, shell, log, isHeld } = await site(settings);
    const work = new AbortController();
    {
      await using job = await open(work.signal);
      for (const name of ['first', 'second']) {
        await job.run([shell(name, HOLDER)]);
        await eventually(() => log(name)).toBe('started\n');
      }
      expect(await isHeld()).toBe(true);
      work.abort(new Error('CANCELLED'));
    }
    await eventually(isHeld).toBe(false);
  });
}

/** For the launchers whose jobs outlive a worker. */
export function schedulerContract(settings) {
  test('the next try attaches to the running processes, and a stale worker can no longer end them', async () => {
    const { open, shell, log, isHeld } = await site(settings);
    const processes = [shell('holder', HOLDER)];
    const work = new AbortController();
    const first = await open(work.signal);
    await first.run(processes);
    await eventually(() => log('holder')).toBe('started\n');
    work.abort(new Error('WORKER_SHUTDOWN'));
    await first[Symbol.asyncDispose]();

    const second = await open();
    await second.run(processes);
    {
      await using third = await open();
      await third.run(processes);
      await eventually(() => second.signal.reason?.message).toMatch(/taken over/);
      await second[Symbol.asyncDispose]();
      expect([third.folder, await isHeld(), await log('holder')]).toEqual([first.folder, true, 'started\n']);
    }
    await eventually(isHeld).toBe(false);
  });

  test('a job whose worker never comes back ends by itself', async () => {
    const { open, shell, log, isHeld } = await site({ ...settings, orphan_timeout_s: 3 });
    const job = await open();
    await job.run([shell('holder', HOLDER)]);
    await eventually(() => log('holder')).toBe('started\n');
    job.keepForRetry();
    await job[Symbol.asyncDispose]();
    await eventually(isHeld).toBe(false);
    expect(await readFile(`${job.folder}/job.log`, 'utf8')).toContain('No worker holds this job');
  });
}
