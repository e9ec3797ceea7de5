import { randomInt } from 'node:crypto';
import { messageOf } from '../errors.ts';
import type { DockerHost } from './docker-host.ts';
import type { Labels } from './docker-leftovers.ts';

const TRIES = 32;

/**
 * Docker's own pool runs out at about 30 networks. 198.18.0.0/15 is set aside for benchmarks (RFC 2544), so it hides
 * no real host, and holds 4,096 networks of 32 addresses. The engine itself refuses one that another worker has.
 */
const randomSubnet = () => `198.${18 + randomInt(2)}.${randomInt(256)}.${32 * randomInt(8)}/27`;

/** A network that no other episode can reach. An internal one leads nowhere else. */
export async function createNetwork(host: DockerHost, name: string, internal: boolean, labels: Labels): Promise<void> {
  // Docker separates networks by itself, but gives the host an address on each, even an internal one.
  const forDocker = internal ? { 'com.docker.network.bridge.inhibit_ipv4': 'true' } : undefined;
  for (let tries = 1; ; tries++) {
    try {
      await host.docker.createNetwork({
        Name: name,
        Driver: 'bridge',
        Internal: internal,
        Labels: labels,
        IPAM: { Driver: 'default', Config: [{ Subnet: randomSubnet() }] },
        Options: host.product === 'Docker' ? forDocker : { isolate: 'true' },
      });
      return;
    } catch (error) {
      if (tries === TRIES || !/overlap|already used/i.test(messageOf(error))) throw error;
    }
  }
}
