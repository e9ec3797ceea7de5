import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { backends } from '../../../engine/sandbox/backends.ts';
import { runScript } from '../../../engine/sandbox/script.ts';
import { Store } from '../../../engine/store/store.ts';
import { BASE_IMAGE, byTask, CHECK_ANSWER, childrenOf, eventually, project, task } from '../../support/project.ts';
import { sandboxContract } from '../../support/sandbox-contract.ts';
import { built, leftovers, mirror, sandbox, solvedBy } from './cluster.ts';

const backend = await backends.apptainer(new Store((await project()).home));
const limits = { network: 'task', build_network: 'none', memory_mb: 256, storage_mb: 64, max_processes: 256 };

async function open(environment = {}) {
  const defaults = { image: { name: BASE_IMAGE }, build_timeout_s: 600, network: false, env: {} };
  const asked = { name: 'mine', environment: { ...defaults, ...environment }, steps: [] };
  const opened = await backend.open(asked, { ...sandbox, ...limits });
  onTestFinished(() => opened.close());
  const run = (script, options) => runScript(opened, script, { timeout_s: 120, ...options });
  return { opened, run, output: async (script, options) => (await run(script, options)).output };
}

sandboxContract(backend, sandbox);

test('closed sandboxes leave nothing', async () => {
  const { opened, run } = await open({ network: true });
  await run('setsid sleep 1000 &>/dev/null & touch ~/owned', { user: 'agent' });
  expect(await leftovers()).not.toEqual([]);
  await opened.close();
  await eventually(leftovers).toEqual([]);
});

test('tmax run takes tasks from a Dockerfile, a registry or the base image to their grades', async () => {
  const dockerfile = `FROM debian:12-slim AS first
RUN <<END
echo 40 >/part
END
FROM debian:12-slim
COPY --from=first /part /part
COPY entry /entry
RUN groupadd team && useradd -m -G team worker && install -d -g team -m 770 /app && install -m 4755 /usr/bin/id /id
RUN cat /proc/sys/kernel/random/uuid >/build
ENV MORE="1 + 1"
WORKDIR /app
USER worker
ENTRYPOINT ["bash", "/entry"]`;
  const folder = await solvedBy(
    'oracle',
    {
      ...built('dockerfile', dockerfile, {
        test: `cat /build; until [ -e entered ]; do sleep 0.1; done; [[ $(id -un) == worker && $(/id -u) == 0 ]] && ${CHECK_ANSWER}`,
        files: {
          'environment/entry': 'touch entered; exec "$@"',
          'solution/solve.sh': '#!/bin/bash\necho $(($(</part) + $MORE)) >answer\n',
        },
      }),
      ...task('pulled', {
        files: { 'task.toml': '[environment]\ndocker_image = "team/private:1"\nworkdir = "/app"' },
      }),
      ...task('generated', {
        toml: '[agent]\nuser = "agent"\n[verifier]\nuser = "root"',
        test: `[[ $(stat -c %U answer) == agent && $UID == 0 ]] && ${CHECK_ANSWER}`,
      }),
      ...built('wrong', `FROM ${BASE_IMAGE}`, { files: { 'solution/solve.sh': '#!/bin/bash\necho 41 >answer\n' } }),
    },
    2,
  );
  const { stages, stderr } = await folder.run();
  const episodes = await folder.episodes(stages.solved);
  const rewards = episodes.map(({ task, outcome }) => `${task} ${outcome.reward ?? outcome.detail}`).sort();
  expect(rewards, stderr).toEqual(['dockerfile 1', 'generated 1', 'pulled 1', 'wrong 0'].flatMap((one) => [one, one]));
  const builds = episodes.filter(({ task }) => task === 'dockerfile').map(({ verifier_log }) => verifier_log);
  expect(builds).toEqual([expect.stringMatching(/^[\da-f-]{36}\n/), builds[0]]);
  expect(mirror.manifestsServed.filter((url) => url.includes('private'))).toHaveLength(1);
  await eventually(leftovers).toEqual([]);
});

test("networked sandboxes have their own ports, and cannot reach the host's loopback", async () => {
  let requests = 0;
  const server = createServer((_, response) => response.end()).on('connection', () => requests++);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close());
  const { port } = server.address();
  await fetch(`http://127.0.0.1:${port}`);

  const [first, second] = await Promise.all([open({ network: true }), open({ network: true })]);
  expect(await first.output('grep -c "^tap0.00000000" /proc/net/route')).toBe('1\n');
  // The gateway and the resolver are the two addresses that slirp4netns can map to the host.
  for (const address of ['127.0.0.1', '10.0.2.2', '10.0.2.3'])
    expect((await first.run(`timeout 5 bash -c ': </dev/tcp/${address}/${port}'`)).exit_code, address).not.toBe(0);
  expect(requests).toBe(1);

  for (const listenOn of [80, port]) {
    const serve = (name) => `perl -MIO::Socket::INET -e '
      $server = IO::Socket::INET->new(LocalPort => ${listenOn}, Listen => 1) or die $!;
      fork and exit; close STDOUT; close STDERR; print { $server->accept } "${name}"'`;
    expect(await first.output(serve('first'))).toBe('');
    expect(await second.output(serve('second'))).toBe('');
    expect(await first.output(`cat </dev/tcp/localhost/${listenOn}`)).toBe('first');
    expect(await second.output(`cat </dev/tcp/localhost/${listenOn}`)).toBe('second');
  }
});

test("a sandbox's root cannot change its mounts or network, and sees no host files", async () => {
  const { run, output } = await open({ network: true, env: { LD_PRELOAD: '/absent.so' } });
  const denied = [
    'umount /dev/shm',
    'unshare --user true',
    'unshare --mount true',
    'echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet',
    `perl -e 'socket(my $raw, 17, 3, 0) or exit 1'`,
    `ls ${process.env.HOME}`,
    'ls /sys/fs/cgroup/*',
  ];
  for (const command of denied) expect((await run(command)).exit_code, command).not.toBe(0);
  // The loader complains once for each program that it starts with the variable: here, only bash.
  expect((await output(':')).match(/absent\.so/g)).toHaveLength(1);
});

test.each([
  ['disk', 'head -c 100M /dev/zero >/big'],
  ['memory', 'head -c 300M /dev/zero >/dev/shm/big'],
])('a sandbox that fills its %s has died', async (what, command) => {
  const { run } = await open();
  const died = { name: 'SandboxDied', message: expect.stringContaining(what) };
  await expect(run(`${command}; sleep 100`)).rejects.toMatchObject(died);
  await expect(run('true')).rejects.toMatchObject(died);
});

test('a sandbox that is killed from the host is an outage', async () => {
  const { run } = await open();
  const sleeping = run('sleep 100').catch((error) => error);
  const keeperBelow = async (parent) => {
    for (const { pid, command } of await childrenOf(parent)) {
      const found = /^\S*bash --norc -c trap/.test(command) ? pid : await keeperBelow(pid);
      if (found) return found;
    }
  };
  process.kill(await keeperBelow(process.pid), 'SIGKILL');
  expect(await sleeping).toMatchObject({ name: 'Outage', source: 'sandbox' });
  await eventually(leftovers).toEqual([]);
});

test('a worker that is killed leaves no sandbox and no build', async () => {
  const { root, home } = await project({ 'slow/Dockerfile': 'FROM debian:12-slim\nRUN sleep 1002' });
  const worker = execa('node', [
    '--input-type=module',
    '--eval',
    `import { backends } from './dist/engine/sandbox/backends.js';
    import { Store } from './dist/engine/store/store.js';
    const { home, root, settings, name } = JSON.parse(process.argv[1]);
    const backend = await backends.apptainer(new Store(home));
    const open = (image) => backend.open({
      folder: root, steps: [],
      environment: { folder: 'slow', image, build_timeout_s: 600, network: true, env: {} },
    }, settings);
    await (await open({ name })).spawn(['sleep', '1001'], { user: 'agent' });
    await open({ context: 'slow' });`,
    JSON.stringify({ home, root, settings: { ...sandbox, ...limits }, name: BASE_IMAGE }),
  ]);
  await eventually(async () => (await leftovers()).filter((row) => /S\S* sleep 100[12]$/.test(row))).toHaveLength(2);
  worker.kill('SIGKILL');
  await worker.catch(() => {});
  await eventually(leftovers).toEqual([]);
});

test('a build that fails, hangs or reads the host says so', async () => {
  const folder = await solvedBy('nop', {
    ...built('fails', 'FROM debian:12-slim\nRUN echo out of $((6 * 7)) && false'),
    ...built('hangs', 'FROM debian:12-slim\nRUN sleep 1000', { toml: '[environment]\nbuild_timeout_sec = 3' }),
    ...built('joins', 'FROM debian:12-slim\nRUN --network=host true'),
    ...built('reads', `FROM tarball:${join(process.env.BASE, 'debian.tar')}`),
  });
  const { fails, hangs, joins, reads } = byTask(await folder.episodes((await folder.run()).stages.solved));
  expect(fails.outcome).toMatchObject({ kind: 'lost', cause: 'image', detail: expect.stringContaining('out of 42') });
  expect(hangs.outcome).toMatchObject({ kind: 'lost', detail: expect.stringContaining('over 3 s') });
  expect(joins.outcome).toMatchObject({ kind: 'lost', detail: expect.stringContaining('build_network is not host') });
  expect(reads.outcome).toMatchObject({ kind: 'lost', detail: expect.stringContaining('rejected by policy') });
  await eventually(leftovers).toEqual([]);
});

test('Compose is refused by name', async () => {
  await expect(open({ compose: {} })).rejects.toThrow(/mine uses Compose/);
});
