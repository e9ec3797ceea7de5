import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { abortOf, allFinished, sharedSignal, TIMED_OUT, within } from '../async.ts';
import { messageOf } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { archive } from '../tasks/archive.ts';
import { MAIN, type Project } from '../tasks/compose.ts';
import type { Service } from '../tasks/compose-service.ts';
import { serviceOptions } from './docker-compose-containers.ts';
import { awaitHealthy, healthcheckOf, imageHealthcheck } from './docker-compose-health.ts';
import { createNetwork } from './docker-compose-networks.ts';
import type { ContainerSpec } from './docker-container.ts';
import { answer, type DockerHost, ENGINE_TIMEOUT_S } from './docker-host.ts';
import { type Labels, PROJECT_LABEL, removeContainer, removeProject } from './docker-leftovers.ts';
import { DockerSandbox } from './docker-sandbox.ts';
import { noService, type ProcessOptions, type Sandbox, type SandboxProcess } from './sandbox.ts';

export interface ProjectSpec {
  project: Project;
  /** By service, before the Compose file has its say. */
  containers: Map<string, ContainerSpec>;
  task_folder: string;
  timeout_s: number;
}

/** One episode's services, with networks and volumes of their own. */
export class ComposeSandbox implements Sandbox {
  readonly #host: DockerHost;
  readonly #spec: ProjectSpec;
  readonly #id = `tmax-${randomBytes(8).toString('hex')}`;
  readonly #labels: Labels;
  readonly #services = new Map<string, DockerSandbox>();
  #closing?: Promise<void>;

  private constructor(host: DockerHost, spec: ProjectSpec) {
    this.#host = host;
    this.#spec = spec;
    this.#labels = { ...this.#given(MAIN).labels, [PROJECT_LABEL]: this.#id };
  }

  static async start(host: DockerHost, spec: ProjectSpec): Promise<ComposeSandbox> {
    const sandbox = new ComposeSandbox(host, spec);
    try {
      await answer(allFinished([sandbox.#createNetworks(), sandbox.#createVolumes()]));
      await sandbox.#startServices();
      return sandbox;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  get image(): string {
    return this.#service(MAIN).image;
  }

  get workdir(): string {
    return this.#service(MAIN).workdir;
  }

  get defaultUser(): string {
    return this.#service(MAIN).defaultUser;
  }

  get containers(): Docker.Container[] {
    return [...this.#services.values()].flatMap(({ containers }) => containers);
  }

  get isClosed(): boolean {
    return this.#closing !== undefined;
  }

  async spawn(argv: string[], options: ProcessOptions): Promise<SandboxProcess> {
    return this.#service(options.service ?? MAIN).spawn(argv, { ...options, service: undefined });
  }

  #service(name: string): DockerSandbox {
    const service = this.#services.get(name);
    if (!service) throw noService(name);
    return service;
  }

  #given = (name: string) => this.#spec.containers.get(name) as ContainerSpec;
  #nameOf = (name: string) => `${this.#id}-${keyOf([name]).slice(0, 8)}`;

  async #createNetworks(): Promise<void> {
    const { network } = this.#given(MAIN);
    await allFinished(
      this.#spec.project.networks.map(({ name, internal }) =>
        createNetwork(this.#host, this.#nameOf(name), internal || !network, this.#labels),
      ),
    );
  }

  /** A folder of the task is copied into a volume, so no episode can change the task, and the engine may be remote. */
  async #createVolumes(): Promise<void> {
    const { docker } = this.#host;
    const mounts = this.#spec.project.services.flatMap((service) => service.mounts);
    const volumes = new Map(mounts.flatMap((mount) => (mount.type === 'volume' ? [[mount.volume, mount.copy]] : [])));
    const create = async ([volume, copy]: [string, string | undefined]) => {
      const Name = this.#nameOf(volume);
      await docker.createVolume({ Name, Labels: this.#labels });
      if (!copy) return;
      // The engine writes to a volume only through a container, which need never run.
      const carrier = await docker.createContainer({
        Image: this.#given(MAIN).image.Id,
        Cmd: ['true'],
        Labels: this.#labels,
        HostConfig: { NetworkMode: 'none', Binds: [`${Name}:/tmax-volume:nocopy`] },
      });
      await carrier.putArchive(await archive(join(this.#spec.task_folder, copy)), { path: '/tmax-volume' });
      await removeContainer(carrier);
    };
    await allFinished([...volumes].map(create));
  }

  /** As `docker compose up --wait`: each starts as soon as its conditions hold, and all must end up healthy. */
  async #startServices(): Promise<void> {
    const { project, timeout_s } = this.#spec;
    const inherited = await Promise.all(
      project.services.map(({ name }) => imageHealthcheck(this.#host, this.#given(name).image)),
    );
    const failure = new AbortController();
    const signal = sharedSignal(failure.signal);
    const failed = abortOf(signal);
    const progress = new Map<string, Record<Service['depends_on'][number]['condition'], () => Promise<unknown>>>();
    const waiting = new Set(project.services.map(({ name }) => name));

    const all = project.services.map((service, index) => {
      const { name } = service;
      const watched = <T>(step: Promise<T>) =>
        step.catch(async (error) => {
          if (!signal.aborted) failure.abort(new Error(`service ${name}: ${messageOf(error)}${await this.#log(name)}`));
          throw error;
        });
      const conditions = service.depends_on.map((on) => progress.get(on.service)?.[on.condition]());
      const started = watched(Promise.race([Promise.all(conditions), failed]).then(() => this.#startService(service)));
      const check = healthcheckOf(service, inherited[index]);
      const healthy = started.then((container) => check && watched(awaitHealthy(container, check, signal)));
      progress.set(name, {
        service_started: () => started,
        service_healthy: () => (check ? healthy : watched(Promise.reject(new Error('it has no health check')))),
        service_completed_successfully: async () => watched(requireSuccess((await started).exitStatus())),
      });
      return healthy.then(() => waiting.delete(name));
    });
    const settled = Promise.race([Promise.allSettled(all), failed]).catch(() => {});
    if ((await within(timeout_s, settled)) === TIMED_OUT)
      failure.abort(new Error(`${[...waiting].join(', ')} did not become ready in ${timeout_s} s`));
    // Whatever is being created now must exist before it can be removed.
    await Promise.allSettled([...progress.values()].map(({ service_started }) => service_started()));
    signal.throwIfAborted();

    for (const [name, container] of this.#services) {
      if (container.lastStatus && (name === MAIN || !project.services.find((each) => each.name === name)?.restart))
        throw new Error(`service ${name}: it exited with status ${container.lastStatus}${await this.#log(name)}`);
    }
  }

  async #startService(service: Service): Promise<DockerSandbox> {
    const spec = serviceOptions(service, {
      host: this.#host,
      given: { ...this.#given(service.name), labels: this.#labels },
      task_folder: this.#spec.task_folder,
      nameOf: this.#nameOf,
      idOf: (name) => this.#service(name).containers[0]?.id,
    });
    const container = await DockerSandbox.start(this.#host, spec);
    this.#services.set(service.name, container);
    return container;
  }

  async #log(name: string): Promise<string> {
    const log = await this.#services.get(name)?.logTail();
    return log ? `\nIts output ends:\n${log}` : '';
  }

  destroy(reason: string): void {
    for (const service of this.#services.values()) service.death = reason;
    void this.close();
  }

  close(): Promise<void> {
    this.#closing ??= this.#remove();
    return this.#closing;
  }

  async #remove(): Promise<void> {
    await Promise.all([...this.#services.values()].map((service) => service.close()));
    await within(ENGINE_TIMEOUT_S, removeProject(this.#host.docker, this.#id)).catch(() => {});
  }
}

async function requireSuccess(exit: Promise<number | undefined>): Promise<void> {
  const status = await exit;
  if (status !== 0) throw new Error(`it exited with status ${status}`);
}
