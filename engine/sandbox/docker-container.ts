import type Docker from 'dockerode';
import { messageOf } from '../errors.ts';
import type { Env } from '../tasks/task.ts';
import type { DockerHost } from './docker-host.ts';
import { KEEPER } from './docker-keeper.ts';
import type { Labels } from './docker-leftovers.ts';
import { MIB } from './docker-storage.ts';

export interface ContainerSpec {
  image: Docker.ImageInspectInfo;
  /** The agent's container runs the keeper, unless a Compose file gives it a command. */
  role: 'kept' | 'own_command' | 'sidecar';
  labels: Labels;
  network: boolean;
  entrypoint?: string[];
  command?: string[];
  user?: string;
  workdir?: string;
  env: Env;
  cpus?: number;
  memory_mb: number;
  storage_mb: number;
  max_processes: number;
  /** These go to the engine as they are, over all the rest. */
  options?: Docker.ContainerCreateOptions;
  beforeStart?(container: Docker.Container): Promise<void>;
}

export const envList = (env: Env = {}): string[] => Object.entries(env).map(([name, value]) => `${name}=${value}`);

/** Whether the keeper is the first process, and so runs as root and is sure to be reached. */
export const startsWithKeeper = ({ role, entrypoint, image }: ContainerSpec): boolean =>
  role === 'kept' && !(entrypoint ?? image.Config.Entrypoint)?.length;

/** Even a container with no network joins an empty one, unless the engine's whole set-up is skipped. */
export const joinsNetwork = (spec: ContainerSpec): boolean =>
  !(spec.options?.NetworkDisabled ?? (!spec.network && startsWithKeeper(spec)));

/** What the agent's processes start with. Given one ulimit, Podman drops all that the user has configured. */
export const launcher = ({ product }: DockerHost, { role, storage_mb }: ContainerSpec): string[] =>
  product === 'Podman' && role !== 'sidecar' ? ['bash', '-c', `ulimit -f ${storage_mb * 1024}; exec "$@"`, 'bash'] : [];

/** Asks for the storage driver's quota where there may be one, until the engine says that there is none. */
export async function createContainer(host: DockerHost, spec: ContainerSpec) {
  const options = containerOptions(spec, host);
  if (host.quota) {
    const size = `${spec.storage_mb + (host.quota === 'writes' ? 0 : Math.ceil(spec.image.Size / MIB))}m`;
    try {
      const HostConfig = { ...options.HostConfig, StorageOpt: { size } };
      return { container: await host.docker.createContainer({ ...options, HostConfig }), hasQuota: true };
    } catch (error) {
      if (!/storage.opt|quota/i.test(messageOf(error))) throw error;
      host.quota = undefined;
    }
  }
  return { container: await host.docker.createContainer(options), hasQuota: false };
}

function containerOptions(spec: ContainerSpec, host: DockerHost): Docker.ContainerCreateOptions {
  const isKept = spec.role === 'kept';
  const isPlain = startsWithKeeper(spec);
  const memory = Math.round(spec.memory_mb * MIB);
  const largestFile = spec.storage_mb * MIB;
  return {
    Image: spec.image.Id,
    // The engine takes an empty list to mean the image's entrypoint, and one empty word to mean none.
    Entrypoint: spec.entrypoint?.length === 0 ? [''] : spec.entrypoint,
    Cmd: isKept ? ['bash', '-c', KEEPER] : spec.command,
    User: isPlain ? '0' : spec.user,
    WorkingDir: spec.workdir,
    Env: envList(spec.env),
    Labels: spec.labels,
    OpenStdin: isKept,
    StdinOnce: isKept,
    Healthcheck: { Test: ['NONE'] },
    // Skips the engine's network set-up, which is half the cost of a start. The keeper writes /etc/hosts instead.
    NetworkDisabled: !joinsNetwork(spec),
    ...spec.options,
    HostConfig: {
      AutoRemove: isKept,
      NetworkMode: spec.network ? 'bridge' : 'none',
      Memory: memory,
      MemorySwap: memory,
      PidsLimit: spec.max_processes,
      NanoCpus: spec.cpus && Math.round(Math.min(spec.cpus, host.cpus) * 1e9),
      // One `fallocate` could take the whole disk between two looks of the watchdog.
      Ulimits: host.product === 'Docker' ? [{ Name: 'fsize', Soft: largestFile, Hard: largestFile }] : undefined,
      LogConfig: isKept ? { Type: 'none', Config: {} } : { Type: 'json-file', Config: { 'max-size': '1m' } },
      ...spec.options?.HostConfig,
    },
  };
}
