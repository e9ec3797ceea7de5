import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { hostname } from 'node:os';
import getPort from 'get-port';
import { TIMED_OUT, within } from '../engine/async.ts';
import { FatalError } from '../engine/errors.ts';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';
import { replaceFile } from '../engine/replace-file.ts';
import { type Store, writeJson } from '../engine/store/store.ts';

const START_TIMEOUT_S = 60;
const START_TRIES = 4;

/** Where the `temporal` command looks when it is given no address. */
export const DEFAULT_PORT = 7233;
export const DEFAULT_ADDRESS = `127.0.0.1:${DEFAULT_PORT}`;

/** Becomes the server, and leaves a watcher that kills it when our end of its input closes, as it does on `kill -9`. */
const TETHER = 'exec 3<&0; (read line <&3; kill -9 $$) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-';

/** One process gains nothing from a queue in four partitions, and has to start them and pass tasks between them. */
const SETTINGS = ['matching.numTaskqueueReadPartitions=1', 'matching.numTaskqueueWritePartitions=1'];

/** It prints this once its namespace can be used, which is a moment after it starts to listen. */
const READY = /Server: +localhost:\d+/;

interface ServerOptions {
  port?: number;
  ui?: boolean;
}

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
export async function startLocalServer(options: ServerOptions = {}): Promise<LocalServer> {
  const binary = await temporalBinary();
  // A port is chosen before the server binds it. Anything may take it meanwhile, even the server, for its own services.
  for (let tries = 1; ; tries++) {
    const server = await launch(binary, options);
    if (typeof server !== 'string') return server;
    if (tries === START_TRIES) throw new FatalError(`The local Temporal server did not start.\n${server}`.trim());
  }
}

/** A server that is ready, or the last words of one that ended before that. */
async function launch(binary: string, options: ServerOptions): Promise<LocalServer | string> {
  const port = options.port ?? (await getPort({ host: '127.0.0.1' }));
  const args = ['server', 'start-dev', '--ip', '127.0.0.1', '--port', String(port), '--log-level', 'error'];
  const uiPort = options.ui && (await getPort({ host: '127.0.0.1', port: DEFAULT_PORT + 1000 }));
  args.push(...(uiPort ? ['--ui-port', String(uiPort)] : ['--headless']));
  args.push(...SETTINGS.flatMap((setting) => ['--dynamic-config-value', setting]));
  // Its heap is small, so by default Go collects it all the time.
  const env = { GOGC: '400', ...process.env };
  // Detached, so that it outlasts Ctrl-C for long enough to deliver the cancellation.
  const server = spawn('sh', ['-c', TETHER, 'sh', binary, ...args], { detached: true, env, stdio: 'pipe' });
  let output = '';
  const ready = new Promise<'ready'>((resolve) => {
    const note = (chunk: Buffer) => {
      if (READY.test(output + chunk)) resolve('ready');
      output = (output + chunk).slice(-1000);
    };
    for (const stream of [server.stdout, server.stderr]) stream.on('data', note);
  });
  const exit = once(server, 'close');
  const stop = async () => {
    server.stdin.end();
    await exit;
  };

  const outcome = await within(START_TIMEOUT_S, Promise.race([ready, exit]));
  if (outcome !== 'ready') {
    await stop();
    if (outcome !== TIMED_OUT) return output;
    throw new FatalError(`The local Temporal server did not start in ${START_TIMEOUT_S} s.\n${output}`.trim());
  }
  const failure = exit.then(() => {
    throw new FatalError(`The local Temporal server stopped. Run the same command to resume.\n${output}`.trim());
  });
  failure.catch(() => {});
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
