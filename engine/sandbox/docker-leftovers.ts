import { statSync } from 'node:fs';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';

const STORE_LABEL = 'tmax.store';
const OWNER_LABEL = 'tmax.owner';
const CREATED_LABEL = 'tmax.created';
/** Shared by everything of one Compose episode. */
export const PROJECT_LABEL = 'tmax.project';
export const SIDECAR_LABEL = 'tmax.sidecar';

const ABANDONED_AFTER_MS = 3_600_000;

export type Labels = Record<string, string>;

/** Where this process's id means something. Workers in containers can share a host name and not see each other. */
const here = () => (process.platform === 'linux' ? `${hostname()}/${statSync('/proc/self/ns/pid').ino}` : hostname());

export const ownerLabels = (storeId: string, pid = process.pid): Labels => ({
  [STORE_LABEL]: storeId,
  [OWNER_LABEL]: `${here()}:${pid}`,
  [CREATED_LABEL]: `${Date.now()}`,
});

/**
 * A sandbox's own container ends with its worker. This removes what cannot: sidecars, networks, volumes, and a
 * container that was never started or that runs a command of the task's in place of the keeper.
 */
export async function removeLeftovers(docker: Docker, storeId: string): Promise<void> {
  const found = await findLabelled(docker, `${STORE_LABEL}=${storeId}`);
  const atWork = found.containers.filter(({ State, Labels }) => State === 'running' && !Labels[SIDECAR_LABEL]);
  const projects = new Set(atWork.flatMap(({ Labels }) => Labels[PROJECT_LABEL] ?? []));
  await remove(docker, found, (resource) => {
    const labels = resource.Labels ?? {};
    const [host, pid] = (labels[OWNER_LABEL] ?? '').split(':');
    if (host === here()) return !isRunning(Number(pid));
    // Nothing tells whether a worker on another host lives, except that its sandbox still runs.
    if (atWork.some((each) => each === resource) || projects.has(labels[PROJECT_LABEL] ?? '')) return false;
    return Date.now() - Number(labels[CREATED_LABEL]) > ABANDONED_AFTER_MS;
  });
}

/** By label, so that something whose creation was never confirmed goes too. */
export async function removeProject(docker: Docker, project: string): Promise<void> {
  await remove(docker, await findLabelled(docker, `${PROJECT_LABEL}=${project}`), () => true);
}

export async function findLabelled(docker: Docker, label: string) {
  const filters = { label: [label] };
  const [containers, networks, { Volumes }] = await Promise.all([
    docker.listContainers({ all: true, filters }),
    docker.listNetworks({ filters }),
    docker.listVolumes({ filters }),
  ]);
  return { containers, networks, volumes: Volumes ?? [] };
}

async function remove(
  docker: Docker,
  { containers, networks, volumes }: Awaited<ReturnType<typeof findLabelled>>,
  goes: (resource: { Labels?: Labels }) => boolean,
): Promise<void> {
  const going = containers.filter(goes);
  // Podman keeps a container for as long as another one shares its network.
  const isGuest = ({ HostConfig }: Docker.ContainerInfo) => HostConfig?.NetworkMode?.startsWith('container:');
  for (const batch of [going.filter(isGuest), going.filter((each) => !isGuest(each))])
    await Promise.allSettled(batch.map(({ Id }) => removeContainer(docker.getContainer(Id))));
  await Promise.allSettled([
    ...networks.filter(goes).map(({ Id }) => docker.getNetwork(Id).remove()),
    ...volumes.filter(goes).map(({ Name }) => docker.getVolume(Name).remove()),
  ]);
}

const REMOVAL_TRIES = 8;

/** Resolves when it has gone, even if it was removing itself already. */
export async function removeContainer(container: Docker.Container): Promise<void> {
  for (let tries = 1; tries <= REMOVAL_TRIES; tries++) {
    const status = await container.remove({ force: true, v: true }).then(
      () => undefined,
      (error) => error.statusCode,
    );
    if (status !== 409 && status !== 500) return;
    const hasGone =
      status === 409 &&
      (await container.wait({ condition: 'removed' }).then(
        () => true,
        () => false,
      ));
    if (hasGone) return;
    // Podman fails the removal of a container that exits at that moment.
    await sleep(50 * tries);
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}
