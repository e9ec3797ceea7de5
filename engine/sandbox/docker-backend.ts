import { hostname } from 'node:os';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { LRUCache } from 'lru-cache';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { FatalError, messageOf, Outage } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { baseImageName, ensureBaseImage } from '../hosts/base-image.ts';
import { connectDocker, connectPodman } from '../hosts/docker-engine.ts';
import { itemRef, type Store } from '../store/store.ts';
import type { Task } from '../tasks/task.ts';
import { buildImage, findImage, pullImage } from './docker-images.ts';
import { DockerSandbox } from './docker-sandbox.ts';
import type { Backend, Sandbox } from './sandbox.ts';

const STORE_LABEL = 'tmax.store';
const OWNER_LABEL = 'tmax.owner';

/** For this long, a failed build is not tried again, and an image is taken to be still there. */
const IMAGE_MEMORY_MS = 60_000;
const NEVER_STARTED_AFTER_S = 3600;

/** What a prebuilt image's name resolved to when a store first used it. */
interface Pin {
  id: string;
  repo_digest?: string;
}

/** One worker's sandboxes on one Docker engine. */
export class DockerBackend implements Backend {
  readonly #docker: Docker;
  readonly #store: Store;
  readonly #labels: Record<string, string>;
  readonly #host: { cpus: number; hasNetwork: boolean };
  readonly #preparing = new Map<string, Promise<Docker.ImageInspectInfo>>();
  readonly #prepared = new LRUCache<string, Promise<Docker.ImageInspectInfo>>({ max: 4096, ttl: IMAGE_MEMORY_MS });

  private constructor(docker: Docker, store: Store, storeId: string, host: { cpus: number; hasNetwork: boolean }) {
    this.#docker = docker;
    this.#store = store;
    this.#labels = { [STORE_LABEL]: storeId, [OWNER_LABEL]: `${hostname()}:${process.pid}` };
    this.#host = host;
  }

  static async connect(docker: Docker, store: Store): Promise<DockerBackend> {
    const [storeId, info, networks] = await Promise.all([store.open(), docker.info(), docker.listNetworks()]);
    const hasNetwork = networks.some(({ Name }) => Name === 'bridge');
    const backend = new DockerBackend(docker, store, storeId, { cpus: info.NCPU, hasNetwork });
    await backend.#reap(storeId);
    return backend;
  }

  async open(task: Task, settings: SandboxSettings): Promise<Sandbox> {
    const { environment } = task;
    const network = environment.network && settings.network === 'task';
    if (network && !this.#host.hasNetwork) {
      throw new FatalError(
        `The task ${task.name} asks for the internet, and this Docker engine has no "bridge" network. ` +
          'Use an engine that has one, or set sandbox.network to none.',
      );
    }
    const image = await this.#image(task, settings);
    return DockerSandbox.start(this.#docker, {
      image,
      labels: this.#labels,
      network,
      workdir: environment.workdir,
      env: environment.env,
      cpus: environment.cpus && Math.min(environment.cpus, this.#host.cpus),
      memory_mb: environment.memory_mb ?? settings.memory_mb,
      max_processes: settings.max_processes,
    }).catch((error) => {
      throw new Outage('sandbox', `The container does not start: ${messageOf(error)}`);
    });
  }

  /** Builds or pulls once, however many episodes ask at the same time. */
  #image(task: Task, settings: SandboxSettings): Promise<Docker.ImageInspectInfo> {
    const { image: source, build_timeout_s } = task.environment;
    const key = keyOf(source);
    const known = this.#preparing.get(key) ?? this.#prepared.get(`${key}/${settings.build_network}`);
    if (known) return known;
    const timeout = AbortSignal.timeout(Math.ceil(build_timeout_s * 1000));
    const image = (
      'name' in source ? this.#pull(source.name, timeout) : this.#build(task, source.context, settings, timeout)
    )
      .catch((error) => {
        const reason = timeout.aborted ? `it took over ${build_timeout_s} s` : messageOf(error);
        throw new Outage('image', `The image cannot be ${'name' in source ? 'pulled' : 'built'}: ${reason}`);
      })
      .finally(() => {
        this.#preparing.delete(key);
        this.#prepared.set(`${key}/${settings.build_network}`, image);
      });
    this.#preparing.set(key, image);
    return image;
  }

  async #build(task: Task, context: string, { build_network }: SandboxSettings, signal: AbortSignal) {
    const tag = `tmax-task:${context}`;
    const built = await findImage(this.#docker, tag);
    if (built) return built;
    await buildImage(
      this.#docker,
      { folder: join(task.folder, task.environment.folder), tag, network: build_network },
      signal,
    );
    return this.#docker.getImage(tag).inspect();
  }

  /** A tag can move, so a store keeps to the image that it first meant while that can still be had. */
  async #pull(name: string, signal: AbortSignal): Promise<Docker.ImageInspectInfo> {
    if (name === (await baseImageName())) return ensureBaseImage(this.#docker);
    const ref = `${itemRef('images', keyOf({ name }))}.json`;
    const pin = await this.#store.find<Pin>(ref);
    const wanted = pin?.repo_digest ?? name;
    let image = (pin && (await findImage(this.#docker, pin.id))) ?? (await findImage(this.#docker, wanted));
    if (!image) await pullImage(this.#docker, wanted, signal);
    image ??= await this.#docker.getImage(wanted).inspect();
    if (!pin) await this.#store.commitJson(ref, { name, id: image.Id, repo_digest: image.RepoDigests?.[0] });
    return image;
  }

  /** Containers end with their worker, except one that was never started or whose entrypoint ignores the lease. */
  async #reap(storeId: string): Promise<void> {
    const containers = await this.#docker.listContainers({
      all: true,
      filters: { label: [`${STORE_LABEL}=${storeId}`] },
    });
    const orphans = containers.filter(({ Labels, State, Created }) => {
      const [host, pid] = (Labels[OWNER_LABEL] ?? '').split(':');
      if (host === hostname()) return !isRunning(Number(pid));
      return State === 'created' && Date.now() / 1000 - Created > NEVER_STARTED_AFTER_S;
    });
    await Promise.allSettled(orphans.map(({ Id }) => this.#docker.getContainer(Id).remove({ force: true, v: true })));
  }
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM';
  }
}

export const connectDockerBackend = async (store: Store): Promise<Backend> =>
  DockerBackend.connect(await connectDocker(), store);

export const connectPodmanBackend = async (store: Store): Promise<Backend> =>
  DockerBackend.connect(await connectPodman(), store);
