import type Docker from 'dockerode';

/** A container engine that speaks Docker's API, and what it can do. */
export interface DockerHost {
  docker: Docker;
  product: 'Docker' | 'Podman';
  version: string;
  cpus: number;
  has_bridge: boolean;
  /** What the storage driver's quota would count. Whether quotas are turned on shows only when one is asked for. */
  quota?: 'writes' | 'writes_and_image';
}

export async function describeHost(docker: Docker): Promise<DockerHost> {
  const [info, { Components, Version }, networks] = await Promise.all([
    docker.info(),
    docker.version(),
    docker.listNetworks(),
  ]);
  const product = Components?.some(({ Name }) => Name.startsWith('Podman')) ? 'Podman' : 'Docker';
  const isOnXfs = /^overlay2?$/.test(info.Driver) && info.DriverStatus?.flat().includes('xfs');
  return {
    docker,
    product,
    version: Version,
    cpus: info.NCPU,
    has_bridge: product === 'Podman' || networks.some(({ Name }) => Name === 'bridge'),
    quota: isOnXfs ? 'writes' : info.Driver === 'zfs' ? 'writes_and_image' : undefined,
  };
}

export const isAtLeast = ({ version }: DockerHost, wanted: string): boolean =>
  version.localeCompare(wanted, 'en', { numeric: true }) >= 0;
