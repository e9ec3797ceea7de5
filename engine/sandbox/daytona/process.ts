import { randomUUID } from 'node:crypto';
import { PassThrough, Writable } from 'node:stream';
import { range } from '../../collections.ts';
import type { Env } from '../../tasks/task.ts';
import { shellQuote } from '../../text.ts';
import { SandboxDied, type SandboxProcess } from '../sandbox.ts';

/** Runs a bash script as root, to its end. */
export type Execute = (script: string, env?: Env) => Promise<{ exitCode: number; result: string }>;

/** Linux takes at most 128 kB in one variable, and 2 MB in all. */
const VARIABLE_CHARS = 100_000;
const REQUEST_BYTES = 750_000;
const READ_TRIES = 5;

/** The process holds its output open for reading too, so that it waits for a slow reader and survives a killed one. */
const start = (argv: string[]) => `mkdir -p -m 700 "$DIR" && cd "$DIR" && mkfifo -m 666 in out eof idle done || exit
exec 3<>out 4<>eof 5<>in 6<in
set -m
read <&4 &>/dev/null 3>&- 6<&- &
{
  trap : TERM INT HUP
  (cd / && unset DIR LC_ALL OLDPWD && exec ${argv.map(shellQuote).join(' ')}) <&6 >&3 2>&3 3>&- 4>&- 6<&-
  echo $? >status
  exec 6<&-
  echo >&4
  read <>done
} &>/dev/null </dev/null 5>&- &
echo $! >pid`;

/** Waits up to 20 s for output, and prints up to 8 MB of it in base64; or the exit status, once none is left. */
const READ = `cd "$DIR" && exec 3<>out 4<>idle && read pid <pid || exit
for ((waits = 0; waits < 1000; waits++)); do
  status=
  if [[ -s status ]]; then read status <status
  elif ! read -r stat </proc/$pid/stat || [[ $stat == *') Z '* ]]; then status=137; fi 2>/dev/null
  [[ $status ]] || read -t 0 <&3 && break
  read -t 0.02 <&4
done
set -o pipefail
for ((reads = 0; reads < 128; reads++)); do read -t 0 <&3 || break; dd bs=64k count=1 <&3 2>/dev/null || exit; done | base64 || exit
[[ $status ]] && { kill -9 $pid; rm -rf "$DIR"; } 2>/dev/null
echo ":$status"`;

/** Opened for reading first, so that it neither waits for a process that is gone nor writes to one. */
const write = (names: string[]) =>
  `exec 3<>"$DIR/in" >"$DIR/in" 3<&-; printf %s ${names.map((name) => `"$${name}"`).join(' ')} | base64 -d`;

/**
 * A process with streams, made of named pipes in the sandbox and plain requests. Daytona's own streams do not serve:
 * a session's input is lines of text, and a terminal drops a client that falls behind its output.
 */
export async function startProcess(execute: Execute, argv: string[], env: Env): Promise<SandboxProcess> {
  const DIR = `/dev/shm/.tmax-${randomUUID()}`;
  const started = await execute(start(argv), { ...env, DIR });
  if (started.exitCode !== 0) throw new SandboxDied(`A process does not start: ${started.result.slice(-500)}`);

  let fail: (error: unknown) => void = () => {};
  const inputFailure = new Promise<never>((_, reject) => {
    fail = reject;
  });
  // A write that the process does not take is no failure: its exit code tells why.
  const send = async (bytes: Buffer) => {
    for (let at = 0; at < bytes.length; at += REQUEST_BYTES) {
      const text = bytes.toString('base64', at, at + REQUEST_BYTES);
      const parts = range(Math.ceil(text.length / VARIABLE_CHARS)).map((index) => [
        `PART${index}`,
        text.slice(index * VARIABLE_CHARS, (index + 1) * VARIABLE_CHARS),
      ]);
      const data = Object.fromEntries(parts);
      await execute(write(Object.keys(data)), { ...data, DIR });
    }
  };
  const stdin = new Writable({
    highWaterMark: REQUEST_BYTES,
    writev: (writes, done) => send(Buffer.concat(writes.map(({ chunk }) => chunk))).then(() => done(), fail),
    final: (done) => execute('[[ -p $DIR/eof ]] && echo 1<>"$DIR/eof"', { DIR }).then(() => done(), fail),
  });

  const output = new PassThrough();
  const read = async (): Promise<number> => {
    for (let failures = 0; ; ) {
      const { result } = await Promise.race([execute(READ, { DIR }), inputFailure]);
      const [, data, status] = /^([\w+/=\s]*):(\d*)\s*$/.exec(result) ?? [];
      // The agent may have killed the reader.
      failures = data === undefined ? failures + 1 : 0;
      if (failures === READ_TRIES) throw new SandboxDied(`A process's output cannot be read: ${result.slice(-500)}`);
      if (data) output.write(Buffer.from(data, 'base64'));
      if (status) return Number(status);
    }
  };
  const exit = read().finally(() => output.end());
  exit.catch(() => {});
  return { stdin, output, exitCode: () => exit };
}
