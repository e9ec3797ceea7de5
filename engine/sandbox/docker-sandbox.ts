import { type Duplex, PassThrough } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';
import { TIMED_OUT, within } from '../async.ts';
import { messageOf, Outage } from '../errors.ts';
import type { Env } from '../tasks/task.ts';
import { type ProcessOptions, type Sandbox, SandboxDied, type SandboxProcess } from './sandbox.ts';

const LEASE_S = 900;
const LEASE_RENEWAL_MS = 60_000;
const LEASE_EXPIRED = 75;
const ENGINE_TIMEOUT_S = 300;

/**
 * The container's main process. It lives while the worker keeps writing lines to it, so a container goes with a
 * worker that is killed, and outlives a frozen one by the lease. An entrypoint may cut it off from its input:
 * then no first line comes, and it lives a day.
 */
const KEEPER = `trap '' TERM INT HUP QUIT USR1 USR2
{ mkdir -p /logs/{agent,artifacts,verifier}; chmod 777 /logs/{agent,artifacts}
  [[ -s /etc/hosts ]] || printf '127.0.0.1 localhost %s\\n::1 localhost\\n' "$HOSTNAME" >/etc/hosts; } 2>/dev/null
echo ready
read -t ${LEASE_S} || exec sleep 86400
while read -t ${LEASE_S} || ! status=$?; do :; done
((status > 128)) && exit ${LEASE_EXPIRED}`;

export interface ContainerSpec {
  image: Docker.ImageInspectInfo;
  labels: Record<string, string>;
  network: boolean;
  workdir?: string;
  env: Env;
  cpus?: number;
  memory_mb: number;
  max_processes: number;
}

const envList = (env: Env = {}) => Object.entries(env).map(([name, value]) => `${name}=${value}`);

export class DockerSandbox implements Sandbox {
  readonly image: string;
  readonly workdir: string;
  readonly defaultUser: string;
  readonly #docker: Docker;
  readonly #container: Docker.Container;
  readonly #streams = new Set<Duplex>();
  #renewal?: NodeJS.Timeout;
  /** Rejects if the engine goes away before the container ends. */
  #exit?: Promise<{ StatusCode: number }>;
  #closing?: Promise<void>;

  private constructor(docker: Docker, container: Docker.Container, spec: ContainerSpec) {
    this.#docker = docker;
    this.#container = container;
    this.image = spec.image.Id;
    this.workdir = spec.workdir ?? (spec.image.Config.WorkingDir || '/');
    this.defaultUser = (spec.image.Config.User ?? '').replace(/^(root|0)$/, '');
  }

  static async start(docker: Docker, spec: ContainerSpec): Promise<DockerSandbox> {
    const hasEntrypoint = Boolean(spec.image.Config.Entrypoint?.length);
    const memory = spec.memory_mb * 1024 * 1024;
    const container = await docker.createContainer({
      Image: spec.image.Id,
      Cmd: ['bash', '-c', KEEPER],
      User: hasEntrypoint ? undefined : '0',
      WorkingDir: spec.workdir,
      Env: envList(spec.env),
      Labels: spec.labels,
      OpenStdin: true,
      StdinOnce: true,
      Healthcheck: { Test: ['NONE'] },
      // Skips the engine's network set-up, which is half the cost of a start. The keeper writes /etc/hosts instead.
      NetworkDisabled: !spec.network && !hasEntrypoint,
      HostConfig: {
        AutoRemove: true,
        NetworkMode: spec.network ? 'bridge' : 'none',
        Memory: memory,
        MemorySwap: memory,
        PidsLimit: spec.max_processes,
        NanoCpus: spec.cpus && Math.round(spec.cpus * 1e9),
        LogConfig: { Type: 'none', Config: {} },
      },
    });
    const sandbox = new DockerSandbox(docker, container, spec);
    try {
      await sandbox.#boot(hasEntrypoint);
      return sandbox;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  async #boot(hasEntrypoint: boolean): Promise<void> {
    const attached = await this.#container.attach({ hijack: true, stream: true, stdin: true, stdout: true });
    const lease = this.#track(attached as Duplex);
    const ready = new Promise((resolve) => lease.once('data', resolve));
    lease.write('\n');
    this.#renewal = setInterval(() => lease.write('\n'), LEASE_RENEWAL_MS);
    await this.#container.start();
    this.#exit = this.#container.wait();
    // An entrypoint need not ever reach the keeper, so it is not waited for, as in Harbor.
    await this.#answer(Promise.race([hasEntrypoint || ready, this.#exit]));
  }

  async spawn(argv: string[], { user, env }: ProcessOptions): Promise<SandboxProcess> {
    try {
      const exec = await this.#answer(
        this.#container.exec({
          Cmd: argv,
          // By number, in case the image has no /etc/passwd.
          User: user === 'root' ? '0' : (user ?? this.defaultUser),
          Env: envList(env),
          WorkingDir: '/',
          AttachStdin: true,
          AttachStdout: true,
          AttachStderr: true,
        }),
      );
      const stdin = this.#track(await this.#answer(exec.start({ hijack: true, stdin: true })));
      const output = new PassThrough();
      this.#docker.modem.demuxStream(stdin, output, output);
      stdin.once('end', () => stdin.destroy()).once('close', () => output.end());
      return { stdin, output, exitCode: () => this.#exitCode(exec) };
    } catch (error) {
      throw await this.#diagnose(error);
    }
  }

  async #exitCode(exec: Docker.Exec): Promise<number> {
    try {
      // The stream can end a moment before the engine records the exit.
      for (let waitMs = 2; waitMs < 10_000; waitMs *= 2) {
        const { Running, ExitCode } = await this.#answer(exec.inspect());
        if (!Running && ExitCode !== null) {
          // A process that was killed may have gone down with its container, or with the engine.
          if (ExitCode > 128) await this.#checkRunning();
          return ExitCode;
        }
        await sleep(waitMs);
      }
      throw new Outage('sandbox', 'The connection to the sandbox broke while its process was still running.');
    } catch (error) {
      throw await this.#diagnose(error);
    }
  }

  async #checkRunning(): Promise<void> {
    const stopped = (await within(0.05, Promise.resolve(this.#exit))) !== TIMED_OUT;
    if (stopped || !(await this.#answer(this.#container.inspect())).State.Running)
      throw new Error('The container stopped.');
  }

  /** Tells the failure of the engine from that of the container, by evidence from outside the sandbox alone. */
  async #diagnose(error: unknown): Promise<Error> {
    if (error instanceof Outage) return error;
    try {
      const exit = await within(5, Promise.resolve(this.#exit));
      await this.#answer(this.#docker.ping());
      if (exit === TIMED_OUT)
        return new Outage('sandbox', `The container engine failed a request: ${messageOf(error)}`);
      if (exit?.StatusCode === LEASE_EXPIRED)
        return new Outage('sandbox', 'The worker was silent for longer than the lease.');
      return new SandboxDied(`The container exited with status ${exit?.StatusCode}.`);
    } catch (failure) {
      return new Outage('sandbox', `The container engine does not answer: ${messageOf(failure)}`);
    }
  }

  async #answer<T>(request: Promise<T>): Promise<T> {
    const answer = await within(ENGINE_TIMEOUT_S, request);
    if (answer === TIMED_OUT)
      throw new Outage('sandbox', `The container engine did not answer in ${ENGINE_TIMEOUT_S} s.`);
    return answer;
  }

  #track(stream: Duplex): Duplex {
    // A broken stream closes, and whoever reads it then asks the engine what happened.
    stream.on('error', () => {}).once('close', () => this.#streams.delete(stream));
    this.#streams.add(stream);
    if (this.#closing) stream.destroy();
    return stream;
  }

  close(): Promise<void> {
    this.#closing ??= this.#remove();
    return this.#closing;
  }

  async #remove(): Promise<void> {
    clearInterval(this.#renewal);
    for (const stream of this.#streams) stream.destroy();
    // It may be removing itself already. If the engine is down, the container goes when that returns.
    const gone = this.#container.wait({ condition: 'removed' });
    await within(ENGINE_TIMEOUT_S, Promise.allSettled([gone, this.#container.remove({ force: true, v: true })]));
  }
}
