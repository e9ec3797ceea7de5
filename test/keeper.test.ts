import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { connectDocker } from '../engine/hosts/docker-engine.ts';
import { runScript } from '../engine/sandbox/script.ts';
import { Shell } from '../engine/sandbox/shell.ts';
import { shellQuote } from '../engine/text.ts';
import { built, sandboxes } from './support/docker-checks.ts';
import { BASE_IMAGE } from './support/project.ts';

/** A sandbox whose execs are counted. */
async function open(user = 'agent', env = {}, files = {}) {
  const docker = await connectDocker();
  const dial = docker.modem.dial.bind(docker.modem);
  let execs = 0;
  const sockets = [];
  docker.modem.dial = (request, callback) => {
    if (request.path.endsWith('/exec')) execs++;
    dial(request, (error, result) => {
      if (request.hijack) sockets.push(result);
      callback(error, result);
    });
  };
  const { sandbox } = await (await sandboxes(docker)).open(files);
  const shell = new Shell(sandbox, { user, env }, 10_000);
  const tidy = (script, options = {}) =>
    runScript(sandbox, script, { user: 'root', is_tidy: true, timeout_s: 60, ...options });
  return {
    sandbox,
    sockets,
    tidy,
    run: (command, timeout_s = 60) => shell.run(command, timeout_s),
    execs: () => execs,
  };
}

const DESCRIBE = `id; pwd; umask; ulimit -Ha; env | grep -v '^_=' | sort
grep -E '^(SigIgn|SigBlk|Cap|NoNewPrivs|Seccomp:)' /proc/self/status; ls /proc/self/fd`;

test('the keeper starts a shell and a script just as an exec does', async () => {
  const env = { ODD: "it's\n$é%s\\" };
  const { sandbox, tidy, run, execs } = await open('agent', env);
  const kept = [(await run(DESCRIBE)).head, (await tidy(DESCRIBE, { env })).output, (await tidy(DESCRIBE)).output];
  expect(execs()).toBe(0);
  const second = new Shell(sandbox, { user: 'agent', env }, 10_000);
  expect(kept).toEqual([
    (await second.run(DESCRIBE, 60)).head,
    (await tidy(DESCRIBE, { env })).output,
    (await tidy(DESCRIBE)).output,
  ]);
  expect(execs()).toBe(3);
});

test('any command and any input pass through the keeper unchanged', async () => {
  const { tidy, run, execs } = await open();
  const text = fc.string({ unit: fc.constantFrom(...'\'"\\$`\n\r\x1e\x01\x7f!%-07é😀 ') });
  const echoes = fc.asyncProperty(text, async (sent) => {
    expect((await run(`printf %s ${shellQuote(sent)}`)).head).toBe(sent);
  });
  await fc.assert(echoes, { seed: 1, numRuns: 100 });
  for (const [size, expected] of [
    [65_536, 0],
    [65_537, 1],
    [300_000, 2],
  ]) {
    const bytes = randomBytes(size);
    const stdin = Readable.from([bytes.subarray(0, 70_000), bytes.subarray(70_000)]);
    expect((await tidy('tail -c +1 | base64 -w0 | tail -c 200000', { stdin })).output).toBe(
      bytes.toString('base64').slice(-200_000),
    );
    expect(execs()).toBe(expected);
  }
});

test('an agent can reach neither the keeper nor its scripts', async () => {
  const { tidy, run, execs } = await open();
  const forge = `for file in /proc/[0-9]*/fd/{0,7,9}; do [[ $file == /proc/$$/* ]] || printf forged >$file; done`;
  await run(`(exec 2>/dev/null; while :; do ${forge}; echo noise; sleep 0.01; done) & disown`);
  expect((await run('ls /proc/1/fd')).exit_code).toBe(2);
  expect(await tidy('sleep 0.2; cat; echo own; exit 3')).toEqual({ output: 'own\n', exit_code: 3, timed_out: false });
  expect(await run('kill -9 -1; kill -9 $$')).toMatchObject({ exit_code: 137, timed_out: false });
  expect((await tidy('echo still')).output).toBe('still\n');
  expect(execs()).toBe(0);
});

test('the keeper takes no requests once an agent is root', async () => {
  const { tidy, run, execs } = await open('root');
  await run("printf '7\\nexit 75\\n' >/proc/1/fd/0");
  expect((await tidy('echo alive')).output).toBe('alive\n');
  expect(execs()).toBe(2);
});

test('a script that kills every process still ends', async () => {
  expect(await (await open()).tidy('kill -9 -1; kill -9 $$')).toMatchObject({ exit_code: 137, timed_out: false });
});

test('a container that is killed under the keeper’s shell has died, and a broken connection is an outage', async () => {
  const killed = await open();
  await killed.run('true');
  const running = expect(killed.run('sleep 99')).rejects.toMatchObject({ name: 'SandboxDied' });
  await killed.sandbox.containers[0].kill();
  await running;
  await expect(killed.tidy('true')).rejects.toMatchObject({ name: 'SandboxDied' });

  const cut = await open();
  await cut.run('true');
  const interrupted = expect(cut.run('sleep 99')).rejects.toMatchObject({ name: 'Outage' });
  for (const socket of cut.sockets) socket.destroy();
  await interrupted;
});

const behind = (entrypoint) => built(`FROM ${BASE_IMAGE}\nENTRYPOINT ${JSON.stringify(['sh', '-c', entrypoint, '-'])}`);

test.for([
  ['no entrypoint', {}],
  ['an entrypoint', behind('exec "$@"')],
  ['an entrypoint that hides the status', behind('"$@"; exit 0')],
])('a connection that breaks between commands is an outage, with %s', async ([, files]) => {
  const { sandbox, sockets, run, tidy } = await open('agent', {}, files);
  await run('true');
  await once(sockets[0].destroy(), 'close');
  await expect(new Shell(sandbox, { user: 'agent' }, 100).start()).rejects.toMatchObject({ name: 'Outage' });
  await expect(tidy('true')).rejects.toMatchObject({ name: 'Outage' });
});

test('a connection that hangs is an outage, and no command’s timeout', async () => {
  const { sockets, run } = await open();
  await run('true');
  sockets[0].cork();
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  const outcome = run('true', 1).catch((error) => error);
  await vi.runAllTimersAsync().finally(vi.useRealTimers);
  expect(await outcome).toMatchObject({ name: 'Outage', message: expect.stringContaining('did not answer') });
});

test('on an engine that could deadlock over it, containers leave their network one at a time', async () => {
  const docker = await connectDocker();
  const dial = docker.modem.dial.bind(docker.modem);
  const [leaving, crowds] = [new Set(), []];
  docker.modem.dial = (request, callback) => {
    if (request.method === 'DELETE') crowds.push(leaving.add(request).size);
    dial(request, (error, result) => {
      leaving.delete(request);
      callback(error, request.path === '/version' ? { ...result, Version: '20.10.24' } : result);
    });
  };
  const { open } = await sandboxes(docker);
  const opened = await Promise.all([1, 2, 3].map(() => open(behind('exec "$@"'))));
  await Promise.all(opened.map(({ sandbox }) => sandbox.close()));
  expect(crowds).toEqual([1, 1, 1]);
});
