import { type Duplex, PassThrough, Readable } from 'node:stream';
import { text as textOf } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';
import { TIMED_OUT, within } from '../async.ts';
import { messageOf, Outage } from '../errors.ts';
import { isRootUser } from './accounts.ts';
import {
  type ContainerSpec,
  createContainer,
  envList,
  joinsNetwork,
  launcher,
  startsWithKeeper,
} from './docker-container.ts';
import { answer, type DockerHost, ENGINE_TIMEOUT_S } from './docker-host.ts';
import { EXIT_WAIT_S, Keeper, type KeptProcess } from './docker-keeper.ts';
import { removeContainer } from './docker-leftovers.ts';
import { OutputWindow } from './output-window.ts';
import {
  MAKE_LOG_FOLDERS,
  type ProcessOptions,
  requireMain,
  type Sandbox,
  SandboxDied,
  type SandboxProcess,
} from './sandbox.ts';
import { TIMEOUT_EXIT_CODE } from './script.ts';

const LOG_TAIL_CHARS = 1000;

/** One container: a whole sandbox, or one service of a Compose task. */
export class DockerSandbox implements Sandbox {
  readonly image: string;
  readonly workdir: string;
  readonly defaultUser: string;
  /** Whether the storage driver holds all that it writes to the limit. No quota covers volumes. */
  readonly hasQuota: boolean;
  /** Why it was ended from outside, if it was. */
  death?: string;
  /** Its exit status, once it has one. */
  lastStatus?: number;
  readonly #docker: Docker;
  readonly #container: Docker.Container;
  readonly #launcher: string[];
  readonly #streams = new Set<Duplex>();
  readonly #setsHome: boolean;
  readonly #inTurn?: DockerHost['leavingNetwork'];
  #keeper?: Keeper;
  /** Rejects if the engine goes away before the container ends. */
  #exit?: Promise<{ StatusCode: number }>;
  /** Why the keeper's stream closed. The container goes with it, so nothing that it does later can be believed. */
  #ending?: Promise<Error>;
  #closing?: Promise<void>;

  private constructor(host: DockerHost, container: Docker.Container, spec: ContainerSpec, hasQuota: boolean) {
    const { Id, Config } = spec.image;
    this.#docker = host.docker;
    this.#launcher = launcher(host, spec);
    this.#container = container;
    this.#inTurn = joinsNetwork(spec) ? host.leavingNetwork : undefined;
    this.#setsHome = ![...(Config.Env ?? []), ...envList(spec.env)].some((entry) => entry.startsWith('HOME='));
    this.image = Id;
    this.workdir = spec.workdir ?? (Config.WorkingDir || '/');
    this.defaultUser = (spec.user ?? Config.User ?? '').replace(/^(root|0)$/, '');
    this.hasQuota = hasQuota && Object.keys(Config.Volumes ?? {}).length === 0;
  }

  static async start(host: DockerHost, spec: ContainerSpec): Promise<DockerSandbox> {
    const { container, hasQuota } = await answer(createContainer(host, spec));
    const sandbox = new DockerSandbox(host, container, spec, hasQuota);
    try {
      await answer(Promise.resolve(spec.beforeStart?.(container)));
      await sandbox.#boot(host, spec);
      return sandbox;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  get containers(): Docker.Container[] {
    return [this.#container];
  }

  get isClosed(): boolean {
    return this.#closing !== undefined;
  }

  async #boot(host: DockerHost, spec: ContainerSpec): Promise<void> {
    if (spec.role === 'kept') {
      const streams = { hijack: true, stream: true, stdin: true, stdout: true, stderr: true };
      const attached = this.#track((await answer(this.#container.attach(streams))) as Duplex);
      this.#keeper = new Keeper(attached, host, startsWithKeeper(spec));
      attached.once('close', () => {
        if (!this.#closing) this.#ending = this.#diagnose(new Error('The connection to the sandbox broke.'));
      });
    }
    await answer(this.#container.start());
    this.#exit = this.#container.wait();
    this.#exit.then(
      ({ StatusCode }) => {
        this.lastStatus = StatusCode;
      },
      () => {},
    );
    if (startsWithKeeper(spec)) await answer(Promise.race([this.#keeper?.ready, this.#exit]));
    // An entrypoint need not ever reach the keeper, so it is not waited for, as in Harbor.
    else if (spec.role === 'own_command' || (spec.role === 'kept' && this.defaultUser))
      await this.run(['bash', '-c', MAKE_LOG_FOLDERS], ENGINE_TIMEOUT_S, 'root');
  }

  async exitStatus(): Promise<number | undefined> {
    return (await this.#exit)?.StatusCode;
  }

  /** The end of what a sidecar printed. */
  async logTail(): Promise<string> {
    const request = this.#container.logs({ stdout: true, stderr: true, tail: 20 });
    const frames = await answer(request).catch(() => '');
    const text = new PassThrough();
    const source = Readable.from([Buffer.from(frames)]).once('end', () => text.end());
    this.#docker.modem.demuxStream(source, text, text);
    return (await textOf(text)).trim().slice(-LOG_TAIL_CHARS);
  }

  /** Runs a program in the working directory, with no shell: a sidecar may have none. */
  async run(argv: string[], timeout_s: number, user?: string): Promise<{ exit_code: number; output: string }> {
    const process = await this.#exec(argv, { user }, this.workdir);
    const window = new OutputWindow(2 * LOG_TAIL_CHARS);
    process.stdin.end();
    const ended = await within(timeout_s, process.output.forEach(window.write.bind(window)));
    const { head, tail } = window.finish();
    return { exit_code: ended === TIMED_OUT ? TIMEOUT_EXIT_CODE : await process.exitCode(), output: head + tail };
  }

  async spawn(argv: string[], options: ProcessOptions): Promise<SandboxProcess> {
    requireMain(options);
    const kept = await this.#startKept(argv, options);
    if (kept) return { stdin: kept.stdin, output: kept.output, exitCode: () => this.#keptExitCode(kept.status) };
    // An exec that works must not hide that the keeper's stream hangs, or a command would seem to have run too long.
    if (this.#keeper) await answer(this.#keeper.ping());
    // Such a shell may be root's, or follow one that left the keeper in any state.
    if (options.is_shell) this.#keeper?.retire();
    return this.#exec([...this.#launcher, ...argv], options, '/');
  }

  async #startKept(argv: string[], options: ProcessOptions): Promise<KeptProcess | undefined> {
    const { is_shell, whole_input, env = {}, user = this.defaultUser } = options;
    const kept = isRootUser(user)
      ? whole_input && this.#keeper?.script(argv, env, whole_input)
      : is_shell && this.#keeper?.shell(argv, env, user, this.#setsHome);
    return kept && (await answer(kept.started)) ? kept : undefined;
  }

  async #keptExitCode(reported: Promise<number | undefined>): Promise<number> {
    try {
      const status = await reported;
      if (status === undefined || this.death) throw new Error('The connection to the sandbox broke.');
      if (status > 128) await this.#checkRunning();
      return status;
    } catch (error) {
      throw await this.#diagnose(error);
    }
  }

  async #exec(argv: string[], options: ProcessOptions, workdir: string): Promise<SandboxProcess> {
    const { user, env, wants_terminal: Tty } = options;
    if (this.#ending) throw await this.#ending;
    try {
      const exec = await answer(
        this.#container.exec({
          Cmd: argv,
          // By number, in case the image has no /etc/passwd.
          User: user === 'root' ? '0' : (user ?? this.defaultUser),
          Env: envList(env),
          WorkingDir: workdir,
          AttachStdin: true,
          AttachStdout: true,
          AttachStderr: true,
          Tty,
        }),
      );
      const stdin = this.#track(await answer(exec.start({ hijack: true, stdin: true, Tty })));
      const output = new PassThrough();
      // A terminal's output comes with no frames.
      if (Tty) stdin.pipe(output, { end: false });
      else this.#docker.modem.demuxStream(stdin, output, output);
      stdin.once('end', () => stdin.destroy()).once('close', () => output.end());
      const resize = (h: number, w: number) => exec.resize({ h, w }).catch(() => {});
      return { stdin, output, exitCode: () => this.#exitCode(exec), resize: Tty ? resize : undefined };
    } catch (error) {
      throw await this.#diagnose(error);
    }
  }

  async #exitCode(exec: Docker.Exec): Promise<number> {
    try {
      // The stream can end a moment before the engine records the exit.
      for (let waitMs = 2; waitMs < 10_000; waitMs *= 2) {
        const { Running, ExitCode } = await answer(exec.inspect());
        // For a moment after `destroy`, the engine still takes the container to be running.
        if (this.death || this.#ending) throw new Error('The container stopped.');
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
    if (stopped || !(await answer(this.#container.inspect())).State.Running) throw new Error('The container stopped.');
  }

  /** Tells the failure of the engine from that of the container, by evidence from outside the sandbox alone. */
  async #diagnose(error: unknown): Promise<Error> {
    if (this.death) return new SandboxDied(this.death);
    if (error instanceof Outage) return error;
    if (this.#ending) return this.#ending;
    try {
      const exit = await within(EXIT_WAIT_S, Promise.resolve(this.#exit));
      await answer(this.#docker.ping());
      if (exit === TIMED_OUT)
        return new Outage('sandbox', `The container engine failed a request: ${messageOf(error)}`);
      const outage = this.#keeper?.outage(exit?.StatusCode);
      if (outage) return new Outage('sandbox', outage);
      return new SandboxDied(`The container exited with status ${exit?.StatusCode}.`);
    } catch (failure) {
      return new Outage('sandbox', `The container engine does not answer: ${messageOf(failure)}`);
    }
  }

  #track(stream: Duplex): Duplex {
    // A broken stream closes, and whoever reads it then asks the engine what happened.
    stream.on('error', () => {}).once('close', () => this.#streams.delete(stream));
    this.#streams.add(stream);
    if (this.#closing) stream.destroy();
    return stream;
  }

  destroy(reason: string): void {
    this.death = reason;
    void this.close();
  }

  close(): Promise<void> {
    this.#closing ??= this.#remove();
    return this.#closing;
  }

  async #remove(): Promise<void> {
    // The keeper ends with its stream, so that waits its turn too.
    const disconnect = () => {
      for (const stream of this.#streams) stream.destroy();
    };
    const remove = () => {
      disconnect();
      return removeContainer(this.#container);
    };
    // If the engine is down, the container goes when that returns.
    await within(ENGINE_TIMEOUT_S, this.#inTurn?.(remove) ?? remove()).finally(disconnect);
  }
}
