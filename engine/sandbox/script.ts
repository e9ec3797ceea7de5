import type { Readable } from 'node:stream';
import { TIMED_OUT, within } from '../async.ts';
import { OutputWindow } from './output-window.ts';
import type { ProcessOptions, Sandbox } from './sandbox.ts';

export interface ScriptOptions extends ProcessOptions {
  timeout_s: number;
  stdin?: Readable;
}

/** The exit code of a script that ran out of time, as `timeout` reports it. */
export const TIMEOUT_EXIT_CODE = 124;
const MAX_OUTPUT_CHARS = 256 * 1024;

/** Runs a script in a fresh bash, which shares nothing with the agent's shell. */
export async function runScript(sandbox: Sandbox, script: string, { timeout_s, stdin, ...options }: ScriptOptions) {
  const process = await sandbox.spawn(['bash', '-c', script], options);
  const window = new OutputWindow(MAX_OUTPUT_CHARS);
  const read = async () => {
    for await (const chunk of process.output) window.write(chunk);
  };
  // The script may stop reading, and its exit code tells why. A source that fails is the host's fault.
  const sourceFailure = new Promise<never>((_, reject) => stdin?.once('error', reject));
  if (stdin) stdin.pipe(process.stdin);
  else process.stdin.end();
  const timed_out = (await within(timeout_s, Promise.race([read(), sourceFailure]))) === TIMED_OUT;
  stdin?.destroy();
  const { head, tail } = window.finish();
  return { timed_out, exit_code: timed_out ? TIMEOUT_EXIT_CODE : await process.exitCode(), output: head + tail };
}
