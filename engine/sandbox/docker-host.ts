import type Docker from 'dockerode';
import pLimit, { type LimitFunction } from 'p-limit';
import { TIMED_OUT, within } from '../async.ts';
import { Outage } from '../errors.ts';

export const ENGINE_TIMEOUT_S = 300;

/** A container engine that speaks Docker's API, and what it can do. */
export interface DockerHost {
  docker: Docker;
  product: 'Docker' | 'Podman';
  version: string;
  cpus: number;
  has_bridge: boolean;
  /** What the storage driver's quota would count. Whether quotas are turned on shows only when one is asked for. */
  quota?: 'writes' | 'writes_and_image';
  /** Docker before 23 can deadlock for good when two containers leave a network at once (moby/moby#42545). */
  leavingNetwork: LimitFunction;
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
    leavingNetwork: pLimit(
      product === 'Docker' && !isAtLeast({ version: Version }, '23') ? 1 : Number.POSITIVE_INFINITY,
    ),
  };
}

export const isAtLeast = ({ version }: Pick<DockerHost, 'version'>, wanted: string): boolean =>
  version.localeCompare(wanted, 'en', { numeric: true }) >= 0;

/** For the few requests that dockerode has no method for. */
export const getJson = <T>(docker: Docker, path: string, query?: object): Promise<T> =>
  new Promise((resolve, reject) =>
    docker.modem.dial({ path: `${path}?`, options: query, method: 'GET', statusCodes: { 200: true } }, (error, body) =>
      error ? reject(error) : resolve(body as T),
    ),
  );

/** An engine that hangs must not hang the episode. */
export async function answer<T>(request: Promise<T>): Promise<T> {
  const result = await within(ENGINE_TIMEOUT_S, request);
  if (result === TIMED_OUT)
    throw new Outage('sandbox', `The container engine did not answer in ${ENGINE_TIMEOUT_S} s.`);
  return result;
}
