import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import getPort from 'get-port';
import { FatalError } from '../engine/errors.ts';
import { replaceFile } from '../engine/hosts/lookups.ts';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';
import { type Store, writeJson } from '../engine/store/store.ts';

const START_TIMEOUT_MS = 60_000;

/** Where the `temporal` command looks when it is given no address. */
export const DEFAULT_PORT = 7233;
export const DEFAULT_ADDRESS = `127.0.0.1:${DEFAULT_PORT}`;

/** Becomes the server, and leaves a watcher that kills it when our end of its input closes, as it does on `kill -9`. */
const TETHER = 'exec 3<&0; (read line <&3; kill -9 $$) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-';

export interface LocalServer extends AsyncDisposable {
  address: string;
  port: number;
  /** Where its web UI is, if it has one. */
  ui?: string;
  /** Rejects if the server dies. */
  failure: Promise<never>;
}

export function isListening(port: number): Promise<boolean> {
  const socket = connect(port, '127.0.0.1');
  return once(socket, 'connect')
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}

/**
 * A Temporal server on loopback that lives as long as this process. Its SQLite database is in memory:
 * the store is the truth, so a run that was killed starts again at once, with no timeouts to wait out.
 */
export async function startLocalServer(options: { port?: number; ui?: boolean } = {}): Promise<LocalServer> {
  const port = options.port ?? (await getPort({ host: '127.0.0.1' }));
  const args = ['server', 'start-dev', '--ip', '127.0.0.1', '--port', String(port), '--log-level', 'error'];
  const uiPort = options.ui && (await getPort({ host: '127.0.0.1', port: DEFAULT_PORT + 1000 }));
  args.push(...(uiPort ? ['--ui-port', String(uiPort)] : ['--headless']));
  // Detached, so that it outlasts Ctrl-C for long enough to deliver the cancellation.
  const server = spawn('sh', ['-c', TETHER, 'sh', await temporalBinary(), ...args], {
    detached: true,
    stdio: ['pipe', 'pipe', 'pipe'],
  });
  let output = '';
  for (const stream of [server.stdout, server.stderr]) {
    stream.on('data', (chunk) => {
      output = (output + chunk).slice(-1000);
    });
  }
  const exit = once(server, 'exit');
  const failure = exit.then(() =>
    Promise.reject(
      new FatalError(`The local Temporal server stopped. Run the same command to resume.\n${output}`.trim()),
    ),
  );
  failure.catch(() => {});
  const stop = async () => {
    server.stdin.end();
    await exit;
  };

  // It prints its address once its namespace can be used, which is a moment after it starts to listen.
  for (
    const deadline = Date.now() + START_TIMEOUT_MS;
    !output.includes(`:${port}`);
    await Promise.race([sleep(20), failure])
  ) {
    if (Date.now() > deadline) await stop();
  }
  const ui = uiPort ? `http://localhost:${uiPort}` : undefined;
  return { address: `127.0.0.1:${port}`, port, ui, failure, [Symbol.asyncDispose]: stop };
}

const serverRef = (name: string) => `runs/${name}/server-${hostname()}.json`;

/** Lets other commands on this host find the server of a local run, until the result is disposed of. */
export async function announceServer(store: Store, name: string, { port }: LocalServer): Promise<AsyncDisposable> {
  const path = store.path(serverRef(name));
  await replaceFile(path, (draft) => writeJson(draft, { port }));
  return { [Symbol.asyncDispose]: () => rm(path, { force: true }) };
}

/** The address of the local run of this name, if there is one on this host. */
export async function serverOf(store: Store, name: string): Promise<string | undefined> {
  const known = await store.find<{ port: number }>(serverRef(name));
  return known && (await isListening(known.port)) ? `127.0.0.1:${known.port}` : undefined;
}
