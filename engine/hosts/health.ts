import { EventEmitter } from 'node:events';
import { statfs } from 'node:fs/promises';
import type Docker from 'dockerode';
import { TIMED_OUT, within } from '../async.ts';
import { messageOf } from '../errors.ts';
import type { Config } from '../runs/results.ts';
import type { Store } from '../store/store.ts';

const ANSWER_TIMEOUT_S = 20;

export async function connectEngine({ engine }: Config['host']): Promise<Docker | undefined> {
  if (engine === 'none') return undefined;
  const { connectDocker, connectPodman } = await import('./docker-engine.ts');
  return engine === 'docker' ? connectDocker() : connectPodman();
}

/** Whether this host should take work that opens sandboxes. It emits `change` when the answer does. */
export class HostHealth extends EventEmitter {
  /** Why not. */
  fault: string | undefined = 'The host has not been checked yet.';
  readonly #settings: Config['host'];
  readonly #store: Store;
  #engine?: { docker: Docker; folder: string };
  #checking?: Promise<string | undefined>;

  constructor(settings: Config['host'], store: Store) {
    super();
    this.#settings = settings;
    this.#store = store;
  }

  /** Callers at the same time share one check. */
  check(): Promise<string | undefined> {
    this.#checking ??= within(ANSWER_TIMEOUT_S, this.#findFault().catch(messageOf)).then((found) => {
      const fault = found === TIMED_OUT ? 'The container engine or the store does not answer.' : found;
      const hasChanged = fault !== this.fault;
      [this.fault, this.#checking] = [fault, undefined];
      if (hasChanged) this.emit('change');
      return fault;
    });
    return this.#checking;
  }

  async #findFault(): Promise<string | undefined> {
    // A mount that has gone leaves an empty folder, or none.
    if (!(await this.#store.id())) return `The store at ${this.#store.root} has gone.`;
    this.#engine ??= await this.#findEngine();
    await this.#engine?.docker.ping().catch((error) => {
      throw new Error(`The container engine does not answer: ${messageOf(error)}`);
    });
    const { min_free_gb } = this.#settings;
    for (const folder of [this.#store.root, ...(this.#engine ? [this.#engine.folder] : [])]) {
      // An engine in a virtual machine or on another host has its folder there.
      const disk = await statfs(folder).catch(() => undefined);
      if (disk && disk.bavail * disk.bsize < min_free_gb * 1e9)
        return `The disk of ${folder} has under ${min_free_gb} GB free.`;
    }
    return undefined;
  }

  async #findEngine() {
    const docker = await connectEngine(this.#settings).catch((error) => {
      throw new Error(`${messageOf(error)}\nFor a backend other than Docker, set host.engine in temporal.config.ts.`);
    });
    return docker && { docker, folder: (await docker.info()).DockerRootDir as string };
  }
}
