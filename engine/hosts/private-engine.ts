import { spawn } from 'node:child_process';
import { mkdir, open, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';
import { aptInstall, mustRun, onPath, type Say } from './commands.ts';

const START_TIMEOUT_MS = 90_000;
const PACKAGES = { dockerd: 'docker.io', slirp4netns: 'slirp4netns' };

// Under /run, because a socket's path is limited to about 100 bytes.
const runtimePath = (...name: string[]) => join('/run', `tmax-${keyOf([cachePath()]).slice(0, 8)}`, ...name);

export const privateSocket = (): string => runtimePath('docker.sock');

/**
 * The engine gets a network namespace of its own, and reaches the outside through slirp4netns. So it changes
 * none of the host's bridges or firewall rules, and no sandbox can reach the host's loopback or another sandbox.
 */
const LAUNCHER = `unshare --net --mount sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' "$0" dockerd "$@" &
engine=$!
while [ "$(readlink /proc/$engine/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done
slirp4netns --configure --mtu=65520 --disable-host-loopback $engine tap0 || kill $engine &
wait $engine
kill 0`;

/** Returns whether it had to install anything. */
export async function installEngine(say?: Say): Promise<boolean> {
  const missing: string[] = [];
  for (const [program, name] of Object.entries(PACKAGES)) if (!(await onPath(program))) missing.push(name);
  if (missing.length === 0) return false;
  if (!say) throw mustRun('No container engine answers.', 'tmax setup');
  if ((await aptInstall(missing, say)) && (await onPath('dockerd'))) return true;
  throw mustRun('No container engine answers.', 'curl -fsSL https://get.docker.com | sh');
}

/** Starts a Docker engine that stays up for later runs. It needs root. */
export async function startPrivateEngine(answers: () => Promise<boolean>, say?: Say): Promise<void> {
  say?.(`Starting a private Docker engine at unix://${privateSocket()}`);
  await mkdir(runtimePath(), { recursive: true, mode: 0o700 });
  await mkdir(cachePath('docker'), { recursive: true });
  const settings = {
    'data-root': cachePath('docker', 'data'),
    'exec-root': runtimePath('exec'),
    pidfile: runtimePath('docker.pid'),
    hosts: [`unix://${privateSocket()}`],
    icc: false,
    'log-level': 'warn',
  };
  await writeFile(runtimePath('daemon.json'), JSON.stringify(settings));
  await writeFile(runtimePath('resolv.conf'), 'nameserver 10.0.2.3\n');
  const logPath = cachePath('docker', 'engine.log');
  await using log = await open(logPath, 'a');
  const args = ['-c', LAUNCHER, runtimePath('resolv.conf'), '--config-file', runtimePath('daemon.json')];
  const launcher = spawn('sh', args, { cwd: '/', detached: true, stdio: ['ignore', log.fd, log.fd] });
  launcher.unref();

  // If the launcher ends at once, another process may be starting the same engine, so the wait goes on for a while.
  let deadline = Date.now() + START_TIMEOUT_MS;
  launcher.once('exit', () => {
    deadline = Math.min(deadline, Date.now() + 10_000);
  });
  while (!(await answers())) {
    if (Date.now() > deadline) {
      throw new FatalError(
        `The private Docker engine did not start. The end of ${logPath}:\n${(await readFile(logPath, 'utf8')).slice(-1000)}`,
      );
    }
    await sleep(100);
  }
}
