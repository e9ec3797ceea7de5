import type Docker from 'dockerode';
import pLimit from 'p-limit';
import { sum } from '../collections.ts';
import { answer, getJson } from './docker-host.ts';

export const MIB = 1024 * 1024;

/** The next look comes when a fast disk could first have reached the limit, so a short episode gets none. */
const FAST_DISK_BYTES_PER_S = 1024 * MIB;
const MIN_WAIT_S = 1;
const MAX_WAIT_S = 60;

/** The engine walks a container's files to add them up, so it is given few at a time. */
const WALKS_AT_ONCE = 4;

export interface Watched {
  containers: Docker.Container[];
  isClosed: boolean;
  /** Ends the sandbox as a failure of its own. */
  destroy(reason: string): void;
}

/** Holds sandboxes to their storage limit, from outside, where the storage driver cannot. */
export class StorageWatchdog {
  readonly #docker: Docker;
  readonly #walk = pLimit(WALKS_AT_ONCE);
  #volumeSizes?: Promise<Map<string, number>>;

  constructor(docker: Docker) {
    this.#docker = docker;
  }

  watch(sandbox: Watched, limit_mb: number, used = 0): void {
    const wait_s = Math.min(Math.max((limit_mb * MIB - used) / FAST_DISK_BYTES_PER_S, MIN_WAIT_S), MAX_WAIT_S);
    const look = async () => {
      // If the engine is failing, the episode finds that out for itself.
      const now = await this.#walk(() => (sandbox.isClosed ? 0 : answer(this.#measure(sandbox.containers)))).catch(
        () => used,
      );
      if (sandbox.isClosed) return;
      if (now > limit_mb * MIB) sandbox.destroy(`The sandbox wrote more than its storage limit of ${limit_mb} MB.`);
      else this.watch(sandbox, limit_mb, now);
    };
    setTimeout(look, wait_s * 1000).unref();
  }

  async #measure(containers: Docker.Container[]): Promise<number> {
    const found = await Promise.all(containers.map((container) => container.inspect({ size: true } as object)));
    const written = sum(found.map((each) => (each as { SizeRw?: number }).SizeRw ?? 0));
    const volumes = new Set(found.flatMap(({ Mounts }) => Mounts.flatMap(({ Name }) => Name || [])));
    if (volumes.size === 0) return written;
    const sizes = await this.#allVolumeSizes().catch(() => undefined);
    return written + sum([...volumes].map((name) => Math.max(sizes?.get(name) ?? 0, 0)));
  }

  /** The engine gives the sizes of all volumes or none, so sandboxes that ask together share one answer. */
  #allVolumeSizes(): Promise<Map<string, number>> {
    this.#volumeSizes ??= getJson<{ Volumes?: Docker.VolumeInspectInfo[] }>(this.#docker, '/system/df', {
      type: 'volume',
    })
      .then(({ Volumes }) => new Map(Volumes?.map(({ Name, UsageData }) => [Name, UsageData?.Size ?? 0])))
      .finally(() => {
        this.#volumeSizes = undefined;
      });
    return this.#volumeSizes;
  }
}
