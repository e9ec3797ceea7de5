import { randomBytes } from 'node:crypto';
import { type Duplex, PassThrough, Writable } from 'node:stream';
import type { Env } from '../tasks/task.ts';
import type { DockerHost } from './docker-host.ts';
import { isVariableName, packed, WITH_VARIABLES } from './exports.ts';
import { type Frame, FrameReader, frameCommand } from './framing.ts';
import { MAKE_LOG_FOLDERS } from './sandbox.ts';

const LEASE_S = 900;
const LEASE_RENEWAL_MS = 60_000;
const [LEASE_EXPIRED, INPUT_CLOSED] = [75, 76];

/** A container that runs on for this long after its stream broke did not break it by dying. */
export const EXIT_WAIT_S = 5;

/** What a pipe is sure to take without blocking the writer. */
const PIPE_BYTES = 4096;
const SCRIPT_CHECK_MS = 2000;

const [SHELL_INPUT, SHELL_OUTPUT, SCRIPT_OUTPUT] = [7, 8, 9];
const SIGNALS = 'TERM INT HUP QUIT USR1 USR2 PIPE';

/**
 * The container's main process. It lives while the worker keeps writing lines to it, so a container goes with a
 * worker that is killed, and outlives a frozen one by the lease. An entrypoint may cut it off from its input:
 * then no first line comes, and it lives a day. Or it may hide the keeper's status, so the keeper lingers to show that
 * the stream broke first. If the first line says so, each later one is the length of a request.
 */
export const KEEPER = `trap '' ${SIGNALS}
exec ${SHELL_OUTPUT}>&1 ${SCRIPT_OUTPUT}>&2 &>/dev/null
${MAKE_LOG_FOLDERS}
[[ -s /etc/hosts ]] || printf '127.0.0.1 localhost %s\\n::1 localhost\\n' "$HOSTNAME" >/etc/hosts
echo >&${SCRIPT_OUTPUT}
read -t ${LEASE_S} _serves || exec sleep 86400
while read -t ${LEASE_S} _length || ! _status=$?; do
  [[ $_serves && $_length ]] && read -r -N "$_length" _request && eval "$_request"
done
(($$ == 1)) || sleep ${2 * EXIT_WAIT_S}
exit $((_status > 128 ? ${LEASE_EXPIRED} : ${INPUT_CLOSED}))`;

/** A bash word for `text`, all in ASCII, so that its length is the same in any locale. */
const word = (text: string) => `$'${escaped(Buffer.from(text), /[^ -~]|['\\]/g)}'`;
const printed = (bytes: Buffer) => `printf -- '${escaped(bytes, /[^ -~]|['\\%]/g)}'`;
const escaped = (bytes: Buffer, special: RegExp) =>
  bytes.toString('latin1').replace(special, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`);

/** Runs a program as an exec would: in `/`, in a group of its own, with default signals and none of the keeper's files. */
function launch(argv: string[], env: Env, output: number, prefix = ''): string {
  const hasVariables = Object.keys(env).length > 0;
  const exported = hasVariables ? `export TMAX_VARIABLES=${word(packed(env).TMAX_VARIABLES ?? '')};` : '';
  const words = [...(hasVariables ? ['bash', '-c', WITH_VARIABLES, 'bash'] : []), ...argv].map(word).join(' ');
  return `(trap - ${SIGNALS}; cd /; unset OLDPWD; ((SHLVL--)); ${exported}
    exec ${prefix} ${words} >&${output} 2>&1 ${SHELL_INPUT}>&- ${SHELL_OUTPUT}>&- ${SCRIPT_OUTPUT}>&-)`;
}

/** Fails unless the image has the account, and the tools to become it. The pipe becomes its own, for /dev/stderr. */
const findUser = (user: string, setsHome: boolean) => `while IFS=: read -r _name _ _uid _gid _ _home _; do
    [[ $_name == ${word(user)} ]] && break
  done </etc/passwd && [[ $_name == ${word(user)} ]] && ((_uid > 0)) && hash setsid &&
  _become="setpriv --reuid $_uid --regid $_gid --init-groups" && $_become true &&
  chown "$_uid" /proc/self/fd/${SHELL_OUTPUT} ${setsHome ? '&& export HOME=$_home' : ''}`;

/** A process of the keeper's. */
export interface KeptProcess {
  stdin: Writable;
  output: PassThrough;
  /** False if it could not be started. */
  started: Promise<boolean>;
  /** Undefined if the stream broke first. */
  status: Promise<number | undefined>;
}

/** One of the container's two output streams, which carries one process's output at a time. */
class Lane {
  isBusy = false;
  readonly #descriptor: number;
  readonly sink = new Writable({
    write: (chunk, _, done) => {
      for (const piece of this.#reader?.read(chunk) ?? []) this.#take(piece);
      done();
    },
  });
  #nonce = 'idle';
  #reader?: FrameReader;
  #take: (piece: Buffer | Frame | undefined) => void = () => {};

  constructor(descriptor: number) {
    this.#descriptor = descriptor;
  }

  /** A `done` frame tells of the start, and may be repeated. An `exit` frame tells of the end. */
  report(kind: Frame['kind']): string {
    return `${frameCommand(this.#nonce, kind)} >&${this.#descriptor}`;
  }

  claim(): Omit<KeptProcess, 'stdin'> {
    // No longer than the shell's nonce, or the shell's frames would be held back as the possible start of one of these.
    this.#nonce = randomBytes(12).toString('hex');
    const output = new PassThrough();
    let hasStarted = false;
    let onStart: (hasStarted: boolean) => void;
    const started = new Promise<boolean>((resolve) => {
      onStart = resolve;
    });
    const status = new Promise<number | undefined>((resolve) => {
      this.#take = (piece) => {
        if (Buffer.isBuffer(piece)) return void (hasStarted && output.write(piece));
        hasStarted = piece?.kind === 'done';
        onStart(hasStarted);
        if (hasStarted) return;
        this.#take = () => {};
        this.isBusy = false;
        output.end();
        resolve(piece?.exit_code);
      };
    });
    this.#reader = new FrameReader(this.#nonce);
    this.isBusy = true;
    return { output, started, status };
  }

  break(): void {
    this.#take(undefined);
  }
}

/**
 * The worker's end of the keeper's stream. An exec costs the engine a quarter of a whole container, and a fork next
 * to nothing, so the keeper starts what it safely can. Each method gives undefined where an exec must do it.
 */
export class Keeper {
  readonly ready: Promise<unknown>;
  readonly #stream: Duplex;
  readonly #shell = new Lane(SHELL_OUTPUT);
  readonly #script = new Lane(SCRIPT_OUTPUT);
  #serves: boolean;
  readonly #born = Date.now();
  #hadShell = false;

  constructor(stream: Duplex, { docker, product }: DockerHost, isFirstProcess: boolean) {
    const serves = isFirstProcess && product === 'Docker';
    this.#stream = stream;
    this.#serves = serves;
    this.ready = new Promise((resolve) => stream.once('data', resolve));
    docker.modem.demuxStream(stream, this.#shell.sink, this.#script.sink);
    stream.write(serves ? 'serve\n' : '\n');
    const renewal = setInterval(() => stream.write('\n'), LEASE_RENEWAL_MS);
    stream
      .once('end', () => stream.destroy())
      .once('close', () => {
        clearInterval(renewal);
        this.#serves = false;
        for (const lane of [this.#shell, this.#script]) lane.break();
      });
  }

  /** Why it ended with `status`, if that was no doing of the sandbox's. A signal can pass for the end of the lease. */
  outage(status: number | undefined): string | undefined {
    if (status === INPUT_CLOSED) return 'The connection to the sandbox broke.';
    const hasExpired = status === LEASE_EXPIRED && Date.now() - this.#born >= LEASE_S * 1000;
    return hasExpired ? 'The worker was silent for longer than the lease.' : undefined;
  }

  /** Resolves when the stream has carried something both ways, or has closed. */
  async ping(): Promise<void> {
    if (!this.#serves) return;
    this.#send(this.#script.report('done'));
    await new Promise<void>((resolve) => {
      const hear = () => resolve(void this.#stream.off('data', hear).off('close', hear));
      this.#stream.on('data', hear).on('close', hear);
    });
  }

  /** Root can reach the keeper's streams, so it must take no more requests once an agent may be root. */
  retire(): void {
    if (this.#serves) this.#send('_serves=');
    this.#serves = false;
  }

  /** Runs a program as root. It must leave nothing behind that holds its output, which the next one's would share. */
  script(argv: string[], env: Env, input: Buffer): KeptProcess | undefined {
    if (!this.#canStart(env) || this.#script.isBusy) return undefined;
    const process = this.#script.claim();
    const [start, end] = [this.#script.report('done'), this.#script.report('exit')];
    const run = `${start}; ${printed(input)} | ${launch(argv, env, SCRIPT_OUTPUT)}; ${end}`;
    this.#send(`set -m; { ${run}; } & _script=$!; set +m`);
    // The program may kill the process that would report its end.
    const check = `kill -0 $_script || { wait $_script; ${end}; }`;
    const checks = setInterval(() => this.#send(check), SCRIPT_CHECK_MS);
    return {
      ...process,
      stdin: new PassThrough().resume(),
      status: process.status.finally(() => clearInterval(checks)),
    };
  }

  /** Starts the first shell of a user who is not root. Its jobs keep its stream for good, so there is no second. */
  shell(argv: string[], env: Env, user: string, setsHome: boolean): KeptProcess | undefined {
    if (!this.#canStart(env) || this.#hadShell) return undefined;
    this.#hadShell = true;
    const process = this.#shell.claim();
    const [start, end] = [this.#shell.report('done'), this.#shell.report('exit')];
    const shell = launch(argv, env, SHELL_OUTPUT, 'setsid $_become');
    const run = `${findUser(user, setsHome)} && ${start} && ${shell}; ${end}`;
    this.#send(`exec ${SHELL_INPUT}> >(${run})`);
    const stdin = new Writable({
      write: (chunk: Buffer, _, done) => {
        // A shell that has stopped reading must not block the keeper. It gets no line before it answers the last.
        this.#send(`${printed(chunk)} >&${SHELL_INPUT} ${chunk.length > PIPE_BYTES ? '&' : ''}`);
        done();
      },
    });
    return { ...process, stdin };
  }

  #canStart(env: Env): boolean {
    return this.#serves && Object.keys(env).every(isVariableName);
  }

  #send(request: string): void {
    this.#stream.write(`${request.length}\n${request}`);
  }
}
