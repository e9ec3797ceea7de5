import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import getPort from 'get-port';
import { FatalError } from '../engine/errors.ts';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';

const START_TIMEOUT_MS = 60_000;

/** Becomes the server, and leaves a watcher that kills it when our end of its input closes, as it does on `kill -9`. */
const TETHER = 'exec 3<&0; (read line <&3; kill -9 $$) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-';

export interface LocalServer extends AsyncDisposable {
  address: string;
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
  if (!options.ui) args.push('--headless');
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
  return { address: `127.0.0.1:${port}`, failure, [Symbol.asyncDispose]: stop };
}
