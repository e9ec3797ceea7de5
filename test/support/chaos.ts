import { mkdir, mkdtemp, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { execa } from 'execa';
import getPort from 'get-port';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';
import { startDocker } from './engines.ts';
import { childrenOf, eventually } from './project.ts';

const HEARTBEAT_S = 8;
const CONFIG = { timeouts: { heartbeat_s: HEARTBEAT_S }, host: { min_free_gb: 0.01, check_s: 1, tidy_s: 3 } };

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

/**
 * Two hosts, each a worker and an engine of its own, a Temporal server with a database file, and a store on a small
 * disk. It needs root. `faults` has one function for each thing that can go wrong, which returns once it is over.
 */
export async function chaosFleet(folder) {
  const scratch = await mkdtemp(join(tmpdir(), 'tmax-c-'));
  await mkdir(folder.home);
  await execa('mount', ['-t', 'tmpfs', '-o', 'size=512m', 'none', folder.home]);
  await folder.write({ 'temporal.config.ts': `export default ${JSON.stringify(CONFIG)};` });

  const [binary, port] = [await temporalBinary(), await getPort()];
  folder.env.TEMPORAL_ADDRESS = `127.0.0.1:${port}`;
  const server = await restartable(async () => {
    const args = ['--headless', '--ip', '127.0.0.1', '--port', port, '--db-filename', join(scratch, 'temporal.db')];
    const process = execa(binary, ['server', 'start-dev', ...args.map(String)], { reject: false });
    const ask = () => execa(binary, ['workflow', 'count'], { env: folder.env, reject: false });
    await eventually(async () => (await ask()).exitCode).toBe(0);
    return killable(process);
  });

  const hosts = [];
  for (const name of ['a', 'b']) {
    const [data, socket] = [join(scratch, name), join(scratch, `${name}.sock`)];
    await mkdir(data);
    const engine = await restartable(async () => {
      const { docker, address, stop } = await startDocker(`mkdir $0/data; mount --bind ${data} $0/data`);
      await rm(socket, { force: true });
      await symlink(address.slice('unix://'.length), socket);
      return { docker, kill: stop };
    });
    const worker = await restartable(() => {
      folder.env.DOCKER_HOST = `unix://${socket}`;
      return killable(folder.tmax('worker'));
    });
    hosts.push({ engine, worker });
  }

  /** Every process that a worker has been seen to start. */
  const started = new Set();
  const processes = async () => {
    const found = (await Promise.all(hosts.map(({ worker }) => descendantsOf(worker.current.pid)))).flat();
    for (const { pid } of found) started.add(pid);
    return found;
  };

  const faults = {
    'worker killed': (random) => random.pick(hosts).worker.crash(1000),
    'engine killed': (random) => random.pick(hosts).engine.crash(2000),
    'server killed': () => server.crash(2000),
    async 'worker frozen'(random) {
      const { pid } = random.pick(hosts).worker.current;
      process.kill(pid, 'SIGSTOP');
      // Its activities time out and start elsewhere before it wakes.
      await sleep((HEARTBEAT_S + 6) * 1000);
      process.kill(pid, 'SIGCONT');
    },
    async 'learner killed'() {
      const learner = (await processes()).findLast(({ command }) => command.includes('tmax_learner'));
      return learner !== undefined && process.kill(learner.pid, 'SIGKILL');
    },
    async 'disk full'() {
      const filler = join(folder.home, 'filler');
      await writeFile(filler, Buffer.alloc(512 * 1024 ** 2)).catch(() => {});
      await sleep(4000);
      await rm(filler);
    },
  };

  return {
    faults,
    processes,
    started,
    containers: async () =>
      (await Promise.all(hosts.map(({ engine }) => engine.current.docker.listContainers({ all: true })))).flat(),
    stopWorkers: () => Promise.all(hosts.map(({ worker }) => worker.current.kill('SIGTERM'))),
    async close() {
      for (const part of [...hosts.flatMap(({ worker, engine }) => [worker, engine]), server]) await part.stop();
      await execa('umount', ['--lazy', folder.home]);
      await rm(scratch, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}

/** What a scripted model answers in place of its reply. */
export const MODEL_FAULTS = {
  'model 429': () => ({ status: 429, error: 'slow down', headers: { 'retry-after': '1' } }),
  'model 500': () => ({ status: 500, error: 'broken' }),
  'model stall': () => new Promise(() => {}),
  'model cut off': () => ({ content: 'more than was sent', headers: { 'content-length': '40', connection: 'close' } }),
};

export const filesUnder = async (folder, pattern) =>
  (await readdir(folder, { recursive: true })).filter((path) => pattern.test(path)).map((path) => join(folder, path));
