import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import { DockerBackend } from '../../engine/sandbox/docker-backend.ts';
import { findLabelled } from '../../engine/sandbox/docker-leftovers.ts';
import { runScript } from '../../engine/sandbox/script.ts';
import { Store } from '../../engine/store/store.ts';
import { defineTask } from '../../engine/tasks/define.ts';
import { listTaskFiles } from '../../engine/tasks/files.ts';
import { BASE_IMAGE, byTask, eventually, MAIN, project, solving, task } from './project.ts';

const SETTINGS = {
  network: 'task',
  build_network: 'none',
  allow_env: [],
  memory_mb: 256,
  storage_mb: 1024,
  max_processes: 256,
};

/** A task that is built from its own Dockerfile. */
export const built = (dockerfile, files = {}) => ({
  'task.toml': '[environment]\nallow_internet = false\n',
  'environment/Dockerfile': dockerfile,
  ...files,
});

export const composed = (compose, files = {}) => ({ 'environment/docker-compose.yaml': stringify(compose), ...files });

export const sidecar = (script, more = {}) => ({ image: BASE_IMAGE, command: ['bash', '-c', script], ...more });

/** A backend of its own on `docker`. When the test ends, it must have left nothing there. */
export async function sandboxes(docker, { mayLeave = false } = {}) {
  const folder = await project();
  const store = new Store(folder.home);
  let backend: DockerBackend;
  const reconnect = async () => {
    backend = await DockerBackend.connect(docker, store);
  };
  await reconnect();
  const left = async () => Object.values(await findLabelled(docker, `tmax.store=${await store.open()}`)).flat();
  if (!mayLeave) onTestFinished(async () => expect(await left()).toEqual([]));
  let count = 0;
  const define = async (files) => {
    const name = `task-${++count}`;
    await folder.write(task(name, { files }));
    const path = `${folder.root}/tasks/${name}`;
    return { ...defineTask(await listTaskFiles(path)), name, folder: path };
  };
  const start = async (defined, settings = {}) => {
    const sandbox = await backend.open(defined, { ...SETTINGS, ...settings });
    onTestFinished(() => sandbox.close());
    const run = (script, service?) => runScript(sandbox, script, { service, timeout_s: 60 });
    return { sandbox, run, output: async (script, service?) => (await run(script, service)).output };
  };
  return {
    folder,
    left,
    reconnect,
    define,
    start,
    open: async (files, settings?) => start(await define(files), settings),
  };
}

/** Answers each connection to port 8000 with `reply`. Perl is the only server that the base image has. */
const server = (reply) =>
  `perl -MIO::Socket::INET -e '$$s = IO::Socket::INET->new(LocalPort => 8000, Listen => 9); print { $$s->accept } "${reply}" while 1'`;
const LISTENS = { test: ['CMD', 'bash', '-c', 'cat </dev/tcp/localhost/8000'], interval: '100ms', retries: 300 };

export function composeChecks(docker) {
  test('services start in order, find each other by name, and share only within their episode', async () => {
    process.env.COMPOSE_ALLOWED = 'allowed';
    process.env.COMPOSE_SECRET = 'secret';
    const { define, start, left } = await sandboxes(docker);
    const services = {
      main: {
        depends_on: { api: { condition: 'service_healthy' } },
        environment: { SEEN: '${COMPOSE_ALLOWED}/${COMPOSE_SECRET:-unset}', COMPOSE_SECRET: null },
        volumes: ['data:/data:ro', './seed:/seed', './seed/note:/etc/deep/note'],
        networks: ['default', 'back'],
      },
      api: sidecar(server(`'$$(cat /data/made)'`), {
        depends_on: { setup: { condition: 'service_completed_successfully' } },
        healthcheck: LISTENS,
        volumes: ['data:/data', '${HOST_ARTIFACTS_PATH}:${ENV_ARTIFACTS_PATH}'],
        networks: { back: { aliases: ['other-name'] } },
        ports: ['8000:8000'],
      }),
      setup: sidecar('sleep 0.3; cat /seed/note >/data/made', { volumes: ['data:/data', './seed:/seed:ro'] }),
    };
    const files = composed({ services, volumes: { data: null }, networks: { back: null } });
    const defined = await define({ ...files, 'environment/seed/note': 'seeded' });
    const [one, two] = await Promise.all([1, 2].map(() => start(defined, { allow_env: ['COMPOSE_ALLOWED'] })));

    expect(await one.output('cat </dev/tcp/api/8000; cat </dev/tcp/other-name/8000')).toBe('seededseeded');
    expect(await one.output('echo $SEEN [$COMPOSE_SECRET]; cat /etc/deep/note')).toBe('allowed/unset []\nseeded');
    expect(await one.output('touch /data/x')).toContain('Read-only');
    await one.run('echo changed >/seed/note');
    await one.run('echo shared >/logs/artifacts/x; echo own >/data/x', 'api');
    expect(await one.output('cat /seed/note /logs/artifacts/x /data/x')).toBe('changed\nshared\nown\n');
    expect(await two.output('cat /seed/note; ls /logs/artifacts /data/x 2>/dev/null')).toBe('seeded/logs/artifacts:\n');

    const address = (await two.output('hostname -i', 'api')).trim();
    expect(await two.output(`cat </dev/tcp/${address}/8000`)).toBe('seeded');
    expect(await one.output(`timeout 1 bash -c 'cat </dev/tcp/${address}/8000' 2>&- || echo cut off`)).toBe(
      'cut off\n',
    );
    expect((await left()).flatMap(({ Internal }) => Internal ?? [])).toEqual([true, true, true, true]);
    await expect(one.run('true', 'setup')).rejects.toMatchObject({ name: 'SandboxDied' });
  });

  test('main may have a command and a user of its own, and lend its network', async () => {
    const { open } = await sandboxes(docker);
    const main = { user: 'agent', working_dir: '/tmp', command: `sh -c 'echo ran >here; exec sleep 999'` };
    const near = sidecar(server('near'), {
      network_mode: 'service:main',
      working_dir: '/not/in/image',
      healthcheck: LISTENS,
    });
    const { sandbox, output } = await open(composed({ services: { main, near } }));
    expect(sandbox.workdir).toBe('/tmp');
    expect(await output('whoami; cat /tmp/here; touch /logs/agent/x; cat </dev/tcp/localhost/8000')).toBe(
      'agent\nran\nnear',
    );
  });

  test.each([
    [
      'service_healthy',
      sidecar('echo last words; sleep 99', {
        healthcheck: { test: 'echo sick; exit 3', interval: '200ms', retries: 2 },
      }),
      /service db: its health check exited with status 3. sick.*last words/s,
    ],
    ['service_completed_successfully', sidecar('echo last words; exit 4'), /service db: .* status 4.*last words/s],
  ])('a service that never is %s is an outage that says why', async (condition, db, message) => {
    const { open } = await sandboxes(docker);
    const opening = open(composed({ services: { main: { depends_on: { db: { condition } } }, db } }));
    await expect(opening).rejects.toMatchObject({ name: 'Outage', message: expect.stringMatching(message) });
  });
}

export function storageChecks(docker) {
  const FILL = (folder) => `for n in 1 2 3 4; do head -c 3M /dev/zero >${folder}/$n; done; sleep 50`;
  const DIED = { name: 'SandboxDied', message: expect.stringContaining('storage limit of 8 MB') };

  test('a sandbox that writes past its storage limit is ended, and its neighbour is not', async () => {
    const { open } = await sandboxes(docker);
    const [greedy, modest] = [await open({}, { storage_mb: 8 }), await open({}, { storage_mb: 8 })];
    expect(await modest.output('fallocate -l 20M /tmp/big; rm /tmp/big')).toMatch(/size limit exceeded/);
    await modest.run('head -c 6M /dev/zero >/tmp/within');
    await expect(greedy.run(FILL('/tmp'))).rejects.toMatchObject(DIED);
    expect(await modest.output('sleep 1; echo alive')).toBe('alive\n');
  });

  test('volumes count towards the limit', async () => {
    const { open } = await sandboxes(docker);
    const { run } = await open(composed({ services: { main: { volumes: ['/data'] } } }), { storage_mb: 8 });
    await expect(run(FILL('/data'))).rejects.toMatchObject(DIED);
  });
}

/** Through the command, with `env` leading it to `docker`. */
export function recipeChecks(docker, backend, env = {}) {
  const recipe = (more = {}) =>
    solving(undefined, { harness: 'oracle' }, { sandbox: { backend, concurrency: 2, ...more } });
  const solved = (name, script, options = {}) =>
    task(name, { ...options, files: { 'solution/solve.sh': `#!/bin/bash\n${script}\n`, ...options.files } });

  test('an agent that fills its disk or kills its container scores 0 and is not lost', async () => {
    const main = { command: ['bash', '-c', 'trap exit USR1; sleep 999 & wait'] };
    const api = sidecar(server('42'), { healthcheck: LISTENS });
    const folder = await project({
      ...recipe(),
      ...solved('fills', 'echo 42 >answer; for n in 1 2 3 4; do head -c 3M /dev/zero >$n; done; sleep 50', {
        environment: 'storage_mb = 8',
      }),
      ...solved('kills', 'echo 42 >answer; kill -USR1 1; sleep 50', { files: composed({ services: { main } }) }),
      ...solved('asks', 'cat </dev/tcp/api/8000 >answer', { files: composed({ services: { api } }) }),
    });
    Object.assign(folder.env, env);
    const { stages, stderr } = await folder.run();
    const { fills, kills, asks } = byTask(await folder.episodes(stages.solved));
    const died = { kind: 'ungraded', cause: 'sandbox_died' };
    expect(fills.outcome, stderr).toEqual({ ...died, detail: expect.stringContaining('storage limit of 8 MB') });
    expect(kills.outcome).toMatchObject(died);
    expect(asks.outcome).toMatchObject({ kind: 'graded', reward: 1 });
  });

  test('what a killed run leaves is gone after the next connection', async () => {
    const services = { db: sidecar('sleep 999', { volumes: ['/data'] }) };
    const { folder, left, reconnect } = await sandboxes(docker);
    await folder.write({ ...recipe(), ...solved('waits', 'sleep 999', { files: composed({ services }) }) });
    const run = execa('node', [MAIN, 'run', 'recipe.yaml'], {
      cwd: folder.root,
      env: { ...folder.env, ...env },
      reject: false,
    });
    onTestFinished(() => void run.kill('SIGKILL'));
    const running = async () => (await left()).filter(({ State }) => State === 'running').length;
    await eventually(running).toBe(2);
    await reconnect();
    expect(await running(), "a living worker's are left alone").toBe(2);
    run.kill('SIGKILL');
    await run;
    await eventually(running).toBe(1);
    await reconnect();
    expect(await left()).toEqual([]);
  });
}
