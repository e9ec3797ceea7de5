import { join } from 'node:path';
import Docker from 'dockerode';
import { TIMED_OUT, within } from '../async.ts';
import { FatalError, messageOf } from '../errors.ts';
import { isRoot, mustRun, type Say } from './commands.ts';
import { contextSocket, SYSTEM_SOCKET, usualSockets } from './docker-sockets.ts';
import { installEngine, privateSocket, startPrivateEngine } from './private-engine.ts';

const PING_TIMEOUT_S = 10;

/** Why the engine does not answer; undefined if it does. */
const silence = (docker: Docker): Promise<string | undefined> =>
  within(PING_TIMEOUT_S, docker.ping()).then(
    (answer) => (answer === TIMED_OUT ? 'it timed out' : undefined),
    messageOf,
  );

/** The engine at `DOCKER_HOST`; or the current context's or another of the user's, if one answers; or a private one, started if need be. */
export async function connectDocker(say?: Say): Promise<Docker> {
  if (process.env.DOCKER_HOST) return connectTo('DOCKER_HOST', new Docker());
  const chosen = await contextSocket();
  if (process.env.DOCKER_CONTEXT) {
    if (chosen) return connectTo('DOCKER_CONTEXT', new Docker({ socketPath: chosen }));
    throw new FatalError(
      'DOCKER_CONTEXT names no context with a socket on this host. For a remote one, set DOCKER_HOST.',
    );
  }
  const reasons = new Map<string, string>();
  for (const socketPath of new Set([...(chosen ? [chosen] : []), ...usualSockets(), privateSocket()])) {
    const docker = new Docker({ socketPath });
    const reason = await silence(docker);
    if (!reason) return docker;
    reasons.set(socketPath, reason);
  }
  if (process.platform === 'darwin')
    throw mustRun(
      'No container engine answers. Start Docker Desktop or OrbStack, or get Colima.',
      'brew install colima docker && colima start',
    );
  if (reasons.get(SYSTEM_SOCKET)?.includes('EACCES')) {
    throw mustRun('Docker is running, but you may not use it.', 'sudo usermod -aG docker $USER && newgrp docker');
  }
  if (!isRoot())
    throw mustRun(
      'No container engine answers.',
      'sudo apt-get install docker.io && sudo usermod -aG docker $USER && newgrp docker',
    );
  // Where there is an init system, installing Docker starts it too.
  if (await installEngine(say)) return connectDocker(say);
  const docker = new Docker({ socketPath: privateSocket() });
  await startPrivateEngine(async () => !(await silence(docker)), say);
  return docker;
}

/** The service at `CONTAINER_HOST` or `DOCKER_HOST`; or the user's own; or the system's. */
export async function connectPodman(): Promise<Docker> {
  const { CONTAINER_HOST, DOCKER_HOST, XDG_RUNTIME_DIR } = process.env;
  if (CONTAINER_HOST) return connectTo('CONTAINER_HOST', clientAt(CONTAINER_HOST));
  if (DOCKER_HOST) return connectTo('DOCKER_HOST', new Docker());
  for (const folder of [XDG_RUNTIME_DIR ?? `/run/user/${process.getuid?.()}`, '/run']) {
    const podman = new Docker({ socketPath: join(folder, 'podman', 'podman.sock') });
    if (!(await silence(podman))) return podman;
  }
  if (process.platform === 'darwin')
    throw new FatalError(
      'No Podman service answers. Set CONTAINER_HOST to the socket that podman machine start prints.',
    );
  throw mustRun('No Podman service answers.', `systemctl ${isRoot() ? '' : '--user '}enable --now podman.socket`);
}

function clientAt(address: string): Docker {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.protocol === 'unix:') return new Docker({ socketPath: address.slice('unix://'.length) });
  if (url?.protocol === 'tcp:') return new Docker({ protocol: 'http', host: url.hostname, port: url.port });
  throw new FatalError('CONTAINER_HOST must start with unix:// or tcp://. Forward a remote socket with `ssh -L`.');
}

async function connectTo(variable: string, engine: Docker): Promise<Docker> {
  const reason = await silence(engine);
  if (reason) throw new FatalError(`The container engine at ${variable} does not answer: ${reason}`);
  return engine;
}
