import { randomBytes } from 'node:crypto';
import { TIMED_OUT, within } from '../async.ts';
import { shellQuote } from '../text.ts';
import { type Frame, FrameReader, frameCommand } from './framing.ts';
import { type Excerpt, OutputWindow } from './output-window.ts';
import { type ProcessOptions, type Sandbox, SandboxDied, type SandboxProcess } from './sandbox.ts';
import { runScript, TIMEOUT_EXIT_CODE, withinLimit } from './script.ts';

export interface CommandResult extends Excerpt {
  exit_code: number;
  timed_out: boolean;
}

const START_TIMEOUT_S = 120;
const KILL_TIMEOUT_S = 30;

/** Commands write here. The shell's own output goes nowhere, so `set -x` and traps never show the framing. */
const OUTPUT_FD = 251;

/** The directory and the exported variables after the last command, for the shell that replaces a dead one. */
const STATE_FILE = '/dev/shm/.shell-state';

/**
 * Reports the shell's death at once, and then keeps the output pipe open,
 * so that servers from earlier commands do not die of SIGPIPE.
 */
const SUPERVISOR = `exec 2>/dev/null; trap : TERM INT HUP; read nonce; read shell
$shell; ${frameCommand('"$nonce"', 'exit')}; while read line; do :; done`;

/**
 * Each command runs with a number of its own, over all shells, as the soft limit on file locks, which Linux does not enforce.
 * Every descendant inherits it, even through `setsid` or `env -i`, and anyone can read it in /proc.
 */
let lastTag = 1_000_000;
const killTagged = (tag: number) => `for pass in {1..50}; do
  found=
  for process in /proc/[0-9]*; do
    read -r -d '' limits <$process/limits
    [[ ! \${killed[\${process#/proc/}]} && $limits =~ file\\ locks\\ +${tag}\\  ]] || continue
    kill -9 \${process#/proc/}; killed[\${process#/proc/}]=1; found=1
  done
  [[ $found ]] || break
done 2>/dev/null`;

/** One bash process, over one attached stream. */
class Session {
  alive = true;
  readonly #process: SandboxProcess;
  readonly #nonce = `n${randomBytes(12).toString('hex')}`;
  #onFrame: (frame: Frame | undefined) => void = () => {};

  constructor(process: SandboxProcess, onOutput: (bytes: Buffer) => void) {
    this.#process = process;
    const reader = new FrameReader(this.#nonce);
    const end = (frame?: Frame) => {
      this.alive &&= frame?.kind === 'done';
      this.#onFrame(frame);
    };
    process.output.on('data', (chunk: Buffer) => {
      for (const piece of reader.read(chunk)) Buffer.isBuffer(piece) ? onOutput(piece) : end(piece);
    });
    process.output.on('end', () => end());
    process.stdin.write(`${this.#nonce}\nbash\nexec ${OUTPUT_FD}>&1 >/dev/null\n`);
  }

  /** Resolves with the line's exit code, or the shell's if it dies. */
  async send(line: string): Promise<number> {
    const frame = await new Promise<Frame | undefined>((resolve) => {
      this.#onFrame = resolve;
      this.#process.stdin.write(
        `${line}\nbuiltin ${frameCommand(this.#nonce, 'done')} >&${OUTPUT_FD}; builtin set +eu; ` +
          `{ builtin export -p; builtin printf 'cd -- %q\\n' "$PWD"; } >|${STATE_FILE}\n`,
      );
    });
    return frame?.exit_code ?? this.#process.exitCode();
  }
}

/** The agent's terminal: variables, functions and the directory last from one command to the next. */
export class Shell {
  readonly #sandbox: Sandbox;
  readonly #options: ProcessOptions;
  readonly #maxOutputChars: number;
  #window: OutputWindow;
  #session?: Session;

  constructor(sandbox: Sandbox, options: ProcessOptions, maxOutputChars: number) {
    this.#sandbox = sandbox;
    this.#options = options;
    this.#maxOutputChars = maxOutputChars;
    this.#window = new OutputWindow(maxOutputChars, sandbox.conceal);
  }

  /** `run` calls it too. Calling it first shows whether the untouched sandbox can run a shell at all. */
  async start(): Promise<Session> {
    if (this.#session?.alive) return this.#session;
    const restore = this.#session ? `; source ${STATE_FILE}` : '';
    const process = await this.#sandbox.spawn(['sh', '-c', SUPERVISOR], { ...this.#options, is_shell: true });
    const session = new Session(process, (bytes) => this.#window.write(bytes));
    this.#session = session;
    const started = await within(START_TIMEOUT_S, session.send(`cd ${shellQuote(this.#sandbox.workdir)}${restore}`));
    if (started === TIMED_OUT || !session.alive)
      throw new SandboxDied(`bash does not start. ${this.#takeOutput().head}`.trim());
    return session;
  }

  /** Output that background jobs wrote since the last command comes first, as on a terminal. */
  async run(command: string, timeout_s: number): Promise<CommandResult> {
    const session = await this.start();
    const tag = ++lastTag;
    const redirections = `</dev/null >&${OUTPUT_FD} 2>&1 ${OUTPUT_FD}>&-`;
    const finished = session.send(`builtin ulimit -Sx ${tag}; builtin eval -- ${shellQuote(command)} ${redirections}`);
    const exit_code = await withinLimit(this.#sandbox, timeout_s, finished);
    if (exit_code !== TIMED_OUT) return { ...this.#takeOutput(), exit_code, timed_out: false };

    // The shell carries the tag too: nothing else stops a loop of builtins.
    await runScript(this.#sandbox, killTagged(tag), { user: 'root', timeout_s: KILL_TIMEOUT_S });
    await within(1, finished);
    session.alive = false;
    return { ...this.#takeOutput(), exit_code: TIMEOUT_EXIT_CODE, timed_out: true };
  }

  #takeOutput(): Excerpt {
    const window = this.#window;
    this.#window = new OutputWindow(this.#maxOutputChars, this.#sandbox.conceal);
    return window.finish();
  }
}
