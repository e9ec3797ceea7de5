import { createWriteStream } from 'node:fs';
import { mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import getPort from 'get-port';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';
import { startDocker } from './engines.ts';
import { fillDisk, smallDisk } from './fleet.ts';
import { childrenOf, eventually } from './project.ts';

/** Something that can be killed and started again. `start` gives an object with a `kill` method. */
async function restartable(start) {
  const self = {
    current: await start(),
    stop: () => self.current.kill(),
    async crash(down_ms) {
      await self.stop();
      await sleep(down_ms);
      self.current = await start();
    },
  };
  return self;
}

const killable = (process) => ({
  pid: process.pid,
  async kill(signal = 'SIGKILL') {
    process.kill(signal);
    await process;
  },
});

async function descendantsOf(pid) {
  const children = await childrenOf(pid);
  return [...children, ...(await Promise.all(children.map((child) => descendantsOf(child.pid)))).flat()];
}

async function startServer(folder, scratch) {
  const [binary, port] = [await temporalBinary(), await getPort()];
  folder.env.TEMPORAL_ADDRESS = `127.0.0.1:${port}`;
  const args = [
    '--headless',
    '--ip',
    '127.0.0.1',
    '--port',
    String(port),
    '--db-filename',
    join(scratch, 'temporal.db'),
  ];
  return restartable(async () => {
    const process = execa(binary, ['server', 'start-dev', ...args], { reject: false });
    const ask = () => execa(binary, ['workflow', 'count'], { env: folder.env, reject: false });
    await eventually(async () => (await ask()).exitCode).toBe(0);
    return killable(process);
  });
}

/** It keeps its data and its socket's path over a restart. */
async function startEngine(data) {
  await mkdir(data);
  const socket = `${data}.sock`;
  const engine = await restartable(async () => {
    const { docker, address, stop } = await startDocker(`mkdir $0/data; mount --bind ${data} $0/data`);
    await rm(socket, { force: true });
    await symlink(address.slice('unix://'.length), socket);
    return { docker, kill: stop };
  });
  return Object.assign(engine, { address: `unix://${socket}` });
}

/**
 * Two workers, and a Temporal server with a database file. With `isolated`, which needs root, each worker has an
 * engine of its own and the store is on a small disk. `faults` has one function for each thing that can go wrong,
 * which returns once it is over, or returns false if it cannot happen now.
 */
export async function chaosFleet(folder, { isolated, heartbeat_s }) {
  const scratch = await mkdtemp(join(tmpdir(), 'tmax-c-'));
  const disk = isolated ? await smallDisk(folder.home, 256) : undefined;
  const config = {
    timeouts: { heartbeat_s },
    retry: { longest_wait_s: 2 },
    outages: { first_wait_s: 1, longest_wait_s: 4 },
    host: { min_free_gb: 0.01, check_s: 1, tidy_s: 5 },
  };
  await folder.write({ 'temporal.config.ts': `export default ${JSON.stringify(config)};` });

  const names = ['a', 'b'];
  const [server, ...engines] = await Promise.all([
    startServer(folder, scratch),
    ...(isolated ? names.map((name) => startEngine(join(scratch, name))) : []),
  ]);
  const workers = await Promise.all(
    names.map((name, index) =>
      restartable(() => {
        if (isolated) folder.env.DOCKER_HOST = engines[index].address;
        const worker = folder.tmax('worker');
        worker.stderr.pipe(createWriteStream(join(folder.root, `worker-${name}.log`), { flags: 'a' }));
        return killable(worker);
      }),
    ),
  );

  /** Every process that a worker has been seen to start. */
  const started = new Set();
  const processes = async () => {
    const found = (await Promise.all(workers.map(({ current }) => descendantsOf(current.pid)))).flat();
    for (const { pid } of found) started.add(pid);
    return found;
  };

  const faults = {
    'worker killed': (random) => random.pick(workers).crash(500),
    'engine killed': (random) => random.pick(engines).crash(2000),
    'server killed': () => server.crash(500),
    async 'worker frozen'(random) {
      const { pid } = random.pick(workers).current;
      process.kill(pid, 'SIGSTOP');
      // Its activities time out and start elsewhere before it wakes.
      await sleep((heartbeat_s + 3) * 1000);
      process.kill(pid, 'SIGCONT');
    },
    async 'learner killed'() {
      const learner = (await processes()).findLast(({ command }) => command.includes('tmax_learner'));
      return learner !== undefined && process.kill(learner.pid, 'SIGKILL');
    },
    async 'disk full'() {
      const free = await fillDisk(folder.home);
      await sleep(4000);
      await free();
    },
  };

  const ownContainers = async () =>
    (await Promise.all(engines.map(({ current }) => current.docker.listContainers({ all: true })))).flat();
  return {
    faults,
    processes,
    started,
    containers: isolated ? ownContainers : folder.containers,
    stopWorkers: () => Promise.all(workers.map(({ current }) => current.kill('SIGTERM'))),
    async [Symbol.asyncDispose]() {
      for (const part of [...workers, ...engines, server]) await part.stop();
      await disk?.[Symbol.asyncDispose]();
      await rm(scratch, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
