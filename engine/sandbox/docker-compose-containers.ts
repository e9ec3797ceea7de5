import { join } from 'node:path';
import { Readable } from 'node:stream';
import type Docker from 'dockerode';
import { create } from 'tar';
import { MAIN } from '../tasks/compose.ts';
import type { Service } from '../tasks/compose-service.ts';
import { isIdle } from '../tasks/compose-values.ts';
import type { ContainerSpec } from './docker-container.ts';
import type { DockerHost } from './docker-host.ts';
import { SIDECAR_LABEL } from './docker-leftovers.ts';
import { MIB } from './docker-storage.ts';

interface Context {
  host: DockerHost;
  given: ContainerSpec;
  task_folder: string;
  /** The engine's name for one of the episode's networks or volumes. */
  nameOf(name: string): string;
  idOf(service: string): string | undefined;
}

/** A service's container: what the task and the recipe give any container, with the Compose file over it. */
export function serviceOptions(service: Service, context: Context): ContainerSpec {
  const { host, given, nameOf } = context;
  const isMain = service.name === MAIN;
  const [first, ...others] = Object.entries(service.networks).map(([name, Aliases]) => ({
    name: nameOf(name),
    endpoint: { Aliases },
  }));
  const [restart = 'no', retries = 0] = service.restart?.split(':') ?? [];
  const bridge = service.network_mode === 'bridge' && given.network ? 'bridge' : 'none';
  // Before version 26, Docker's resolver may pass on the look-ups of an internal network.
  const couldLeakLookups = first && !given.network && host.product === 'Docker';
  return {
    ...given,
    labels: isMain ? given.labels : { ...given.labels, [SIDECAR_LABEL]: service.name },
    role: !isMain ? 'sidecar' : service.command && !isIdle(service.command) ? 'own_command' : 'kept',
    entrypoint: service.entrypoint,
    command: service.command,
    user: service.user,
    workdir: given.workdir ?? service.workdir,
    env: { ...service.env, ...given.env },
    cpus: service.cpus ?? given.cpus,
    memory_mb: service.memory_bytes ? service.memory_bytes / MIB : given.memory_mb,
    max_processes: Math.min(service.max_processes ?? given.max_processes, given.max_processes),
    options: {
      Hostname: service.hostname,
      NetworkDisabled: false,
      NetworkingConfig: first && { EndpointsConfig: { [first.name]: first.endpoint } },
      ...(!isMain && { Tty: service.tty, OpenStdin: service.stdin_open }),
      HostConfig: {
        NetworkMode: service.network_of ? `container:${context.idOf(service.network_of)}` : (first?.name ?? bridge),
        Binds: service.mounts.flatMap((mount) => {
          if (mount.type !== 'volume') return [];
          const isBind = mount.volume.startsWith('./');
          return `${nameOf(mount.volume)}:${mount.target}:${mount.read_only ? 'ro' : 'rw'}${isBind ? ',nocopy' : ''}`;
        }),
        Tmpfs: Object.fromEntries(
          service.mounts.flatMap((mount) => (mount.type === 'tmpfs' ? [[mount.target, mount.options]] : [])),
        ),
        Dns: service.dns.length === 0 && couldLeakLookups ? ['127.0.0.1'] : service.dns,
        ExtraHosts: Object.entries(service.extra_hosts).map((pair) => pair.join(':')),
        Sysctls: service.sysctls,
        CapAdd: service.cap_add,
        CapDrop: service.cap_drop,
        ShmSize: service.shm_bytes,
        Init: service.init,
        ReadonlyRootfs: service.read_only,
        // The agent's container is never replaced by a new one.
        RestartPolicy: isMain ? undefined : { Name: restart, MaximumRetryCount: Number(retries) },
      },
    },
    async beforeStart(container) {
      for (const { name, endpoint } of others)
        await host.docker.getNetwork(name).connect({ Container: container.id, EndpointConfig: endpoint });
      for (const mount of service.mounts)
        if (mount.type === 'file') await copyFile(join(context.task_folder, mount.copy), container, mount.target);
    },
  };
}

async function copyFile(source: string, container: Docker.Container, target: string): Promise<void> {
  const onWriteEntry = (entry: { path: string }) => {
    entry.path = target.slice(1);
  };
  await container.putArchive(Readable.from(create({ portable: true, onWriteEntry }, [source])), { path: '/' });
}
