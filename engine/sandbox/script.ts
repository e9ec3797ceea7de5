import type { Readable } from 'node:stream';
import { TIMED_OUT, within } from '../async.ts';
import { OutputWindow } from './output-window.ts';
import type { ProcessOptions, Sandbox } from './sandbox.ts';

export interface ScriptOptions extends ProcessOptions {
  timeout_s: number;
  stdin?: Readable;
  /** Its input is at hand, and it leaves no process that holds its output. */
  is_tidy?: boolean;
}

export interface ScriptResult {
  exit_code: number;
  timed_out: boolean;
  output: string;
}

/** The exit code of a script that ran out of time, as `timeout` reports it. */
export const TIMEOUT_EXIT_CODE = 124;
const MAX_OUTPUT_CHARS = 256 * 1024;
const MAX_WHOLE_INPUT_BYTES = 64 * 1024;

/** A sidecar's image need not have bash. */
export const spawnScript = (sandbox: Sandbox, script: string, options: ProcessOptions) =>
  sandbox.spawn([options.service ? 'sh' : 'bash', '-c', script], options);

/**
 * A time limit for a process in a sandbox. The timer is the host's, so it also fires when the engine or this
 * worker stalled. One round trip finds that out, and the process then gets as long again as that took.
 */
export async function withinLimit<T>(
  sandbox: Sandbox,
  seconds: number,
  work: Promise<T>,
): Promise<T | typeof TIMED_OUT> {
  const result = await within(seconds, work);
  if (result !== TIMED_OUT) return result;
  const asked = performance.now();
  const probe = await spawnScript(sandbox, ':', { user: 'root' });
  probe.stdin.end();
  probe.output.resume();
  return within((performance.now() - asked) / 1000, work);
}

/** Runs a script in a fresh shell, which shares nothing with the agent's. */
export async function runScript(
  sandbox: Sandbox,
  script: string,
  { timeout_s, stdin, is_tidy, ...options }: ScriptOptions,
): Promise<ScriptResult> {
  // The script may stop reading, and its exit code tells why. A source that fails is the host's fault.
  const sourceFailure = new Promise<never>((_, reject) => stdin?.once('error', reject));
  const window = new OutputWindow(MAX_OUTPUT_CHARS, sandbox.conceal);
  const run = async () => {
    const start = is_tidy && stdin ? await readPast(stdin, MAX_WHOLE_INPUT_BYTES) : Buffer.alloc(0);
    const isWhole = is_tidy && start.length <= MAX_WHOLE_INPUT_BYTES;
    const process = await spawnScript(sandbox, script, { ...options, whole_input: isWhole ? start : undefined });
    if (start.length > 0) process.stdin.write(start);
    if (stdin && !isWhole) stdin.pipe(process.stdin);
    else process.stdin.end();
    const read = async () => {
      for await (const chunk of process.output) window.write(chunk);
    };
    return (await withinLimit(sandbox, timeout_s, read())) === TIMED_OUT ? undefined : process.exitCode();
  };
  const exit_code = await Promise.race([run(), sourceFailure]).finally(() => stdin?.destroy());
  const { head, tail } = window.finish();
  return {
    exit_code: exit_code ?? TIMEOUT_EXIT_CODE,
    timed_out: exit_code === undefined,
    output: head + tail,
  };
}

/** Reads to the end, or until it has more than `limit` bytes, and leaves the rest. */
async function readPast(stream: Readable, limit: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of stream.iterator({ destroyOnReturn: false })) {
    chunks.push(chunk);
    length += chunk.length;
    if (length > limit) break;
  }
  return Buffer.concat(chunks);
}
