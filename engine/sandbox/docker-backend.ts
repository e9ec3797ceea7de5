import type Docker from 'dockerode';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { allFinished } from '../async.ts';
import { messageOf, Outage } from '../errors.ts';
import { connectDocker, connectPodman } from '../hosts/docker-engine.ts';
import type { Store } from '../store/store.ts';
import { type Compose, MAIN, resolveCompose } from '../tasks/compose.ts';
import type { Task } from '../tasks/task.ts';
import { allowedVariables, concealer } from '../tasks/variables.ts';
import { ComposeSandbox } from './docker-compose.ts';
import type { ContainerSpec } from './docker-container.ts';
import { type DockerHost, describeHost } from './docker-host.ts';
import { ImageLibrary } from './docker-image-library.ts';
import { ownerLabels, removeLeftovers } from './docker-leftovers.ts';
import { DockerSandbox } from './docker-sandbox.ts';
import { StorageWatchdog } from './docker-storage.ts';
import { type Backend, hasNetwork, type NamedDefinition, type Sandbox } from './sandbox.ts';

const storageLimit = (task: Task, settings: SandboxSettings) => task.environment.storage_mb ?? settings.storage_mb;

function refuseNetwork(task: NamedDefinition, settings: SandboxSettings): void {
  if (!hasNetwork(task, settings)) return;
  throw new Outage(
    'task',
    `The task ${task.name} asks for the internet, and this Docker engine has no "bridge" network. ` +
      'Use an engine that has one, or set sandbox.network to none.',
  );
}

function notStarted(error: unknown): never {
  throw new Outage('sandbox', `The container does not start: ${messageOf(error)}`);
}

/** One worker's sandboxes on one Docker or Podman engine. */
export class DockerBackend implements Backend {
  readonly check?: Backend['check'];
  readonly #host: DockerHost;
  readonly #storeId: string;
  readonly #images: ImageLibrary;
  readonly #watchdog: StorageWatchdog;

  private constructor(host: DockerHost, store: Store, storeId: string) {
    this.check = host.has_bridge ? undefined : refuseNetwork;
    this.#host = host;
    this.#storeId = storeId;
    this.#images = new ImageLibrary(host, store);
    this.#watchdog = new StorageWatchdog(host.docker);
  }

  static async connect(docker: Docker, store: Store): Promise<DockerBackend> {
    const storeId = await store.open();
    const [host] = await Promise.all([describeHost(docker), removeLeftovers(docker, storeId)]);
    return new DockerBackend(host, store, storeId);
  }

  async open(task: Task, settings: SandboxSettings): Promise<Sandbox> {
    this.check?.(task, settings);
    const { compose } = task.environment;
    const opening = compose ? this.#openProject(task, compose, settings) : this.#openContainer(task, settings);
    const sandbox = await opening.catch((error: Error) => {
      // It may quote a build's log or a sidecar's, and a Compose file can hand either the allowed variables.
      error.message = concealer(allowedVariables(settings))(error.message);
      throw error;
    });
    if (sandbox instanceof ComposeSandbox || !sandbox.hasQuota)
      this.#watchdog.watch(sandbox, storageLimit(task, settings));
    return sandbox;
  }

  async #openContainer(task: Task, settings: SandboxSettings): Promise<DockerSandbox> {
    const { image, folder } = task.environment;
    const found = await this.#images.get('name' in image ? image : { ...image, folder }, task, settings);
    return DockerSandbox.start(this.#host, this.#spec(MAIN, found, task, settings)).catch(notStarted);
  }

  async #openProject(task: Task, compose: Compose, settings: SandboxSettings): Promise<ComposeSandbox> {
    let project: ReturnType<typeof resolveCompose>;
    try {
      project = resolveCompose({ ...task.environment, compose }, allowedVariables(settings));
    } catch (error) {
      throw new Outage('task', `The task ${task.name} cannot run: ${messageOf(error)}`);
    }
    const containers = await allFinished(
      project.services.map(async ({ name, source }): Promise<[string, ContainerSpec]> => {
        return [name, this.#spec(name, await this.#images.get(source, task, settings), task, settings)];
      }),
    );
    return ComposeSandbox.start(this.#host, {
      project,
      containers: new Map(containers),
      task_folder: task.folder,
      timeout_s: task.environment.build_timeout_s,
    }).catch(notStarted);
  }

  /** What task.toml says of variables, the directory, CPUs and memory is for the agent's container alone. */
  #spec(service: string, image: Docker.ImageInspectInfo, task: Task, settings: SandboxSettings): ContainerSpec {
    const own = service === MAIN ? task.environment : undefined;
    return {
      image,
      role: 'kept',
      labels: ownerLabels(this.#storeId),
      network: hasNetwork(task, settings),
      workdir: own?.workdir,
      env: own?.env ?? {},
      cpus: own?.cpus,
      memory_mb: own?.memory_mb ?? settings.memory_mb,
      storage_mb: storageLimit(task, settings),
      max_processes: settings.max_processes,
    };
  }
}

export const connectDockerBackend = async (store: Store): Promise<Backend> =>
  DockerBackend.connect(await connectDocker(), store);

export const connectPodmanBackend = async (store: Store): Promise<Backend> =>
  DockerBackend.connect(await connectPodman(), store);
