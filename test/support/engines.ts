import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Docker from 'dockerode';
import { execa } from 'execa';
import { aptInstall, onPath } from '../../engine/hosts/commands.ts';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { findImage, follow } from '../../engine/sandbox/docker-images.ts';
import { BASE_IMAGE } from './project.ts';

/** Takes Debian's packages by a program or a file that each provides. */
export async function install(packages) {
  const missing = [];
  for (const [program, name] of Object.entries(packages))
    if (!existsSync(program) && !(await onPath(program))) missing.push(name);
  if (missing.length > 0 && !(await aptInstall(missing, console.log))) throw new Error(`Install ${missing.join(', ')}`);
}

/**
 * An engine that holds the base image and nothing else. Its namespaces take all its processes and mounts with it.
 * It needs root. `script` gets a folder of its own as $0, and serves $0/sock.
 */
async function startEngine(script, { files = {}, hostNetwork = false }) {
  const folder = await mkdtemp(join(tmpdir(), 'tmax-e-'));
  for (const [name, text] of Object.entries(files)) await writeFile(join(folder, name), text);
  const namespaces = ['--pid', '--kill-child', '--mount-proc', ...(hostNetwork ? [] : ['--net'])];
  const setUp = `set -e; mount -t tmpfs none /run; ${hostNetwork ? '' : 'ip link set lo up;'}`;
  const process = execa('unshare', [...namespaces, 'catatonit', '--', 'sh', '-c', `${setUp} ${script}`, folder], {
    // Podman leaves a file there when a container runs out of memory.
    cwd: folder,
    all: true,
    reject: false,
    killSignal: 'SIGKILL',
  });
  const docker = new Docker({ socketPath: join(folder, 'sock') });
  while (!(await docker.ping().catch(() => false))) {
    const ended = await Promise.race([process, sleep(100)]);
    if (ended) throw new Error(`The engine did not start: ${ended.all.slice(-2000)}`);
  }
  if (!(await findImage(docker, BASE_IMAGE)))
    await follow(await docker.loadImage(await (await connectDocker()).getImage(BASE_IMAGE).get()));
  const kill = async () => {
    process.kill();
    await process;
  };
  const stop = () => kill().then(() => rm(folder, { recursive: true, force: true, maxRetries: 5 }));
  return { docker, address: `unix://${folder}/sock`, kill, stop };
}

const COMMON = { catatonit: 'catatonit', ip: 'iproute2', iptables: 'iptables', runc: 'runc' };

export async function startPodman({ hostNetwork = false } = {}) {
  await install({
    ...COMMON,
    podman: 'podman',
    '/usr/lib/podman/netavark': 'netavark',
    '/usr/lib/podman/aardvark-dns': 'aardvark-dns',
  });
  const files = {
    // Podman's own defaults are above what some machines allow.
    'containers.conf': `[containers]
default_ulimits = ["nofile=4096:4096", "nproc=16384:16384"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
[network]
network_backend = "netavark"`,
    'registries.conf': '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true',
  };
  const script = `unset CONTAINER_HOST
export CONTAINERS_CONF=$0/containers.conf CONTAINERS_REGISTRIES_CONF=$0/registries.conf
exec podman --root $0/root --runroot /run/root --tmpdir /run/tmp --network-config-dir $0/networks \
  --storage-driver overlay system service --time 0 unix://$0/sock`;
  return startEngine(script, { files, hostNetwork });
}

/** It has no network of its own, and so can pull from a registry on loopback. `before` may mount $0/data. */
export async function startDocker(before = '') {
  await install({ ...COMMON, dockerd: 'docker.io' });
  const script = `${before}
exec dockerd --config-file $0/daemon.json --data-root $0/data -H unix://$0/sock --bridge none --iptables=false \
  --ip-forward=false --exec-opt native.cgroupdriver=cgroupfs`;
  return startEngine(script, { files: { 'daemon.json': '{}' }, hostNetwork: true });
}
