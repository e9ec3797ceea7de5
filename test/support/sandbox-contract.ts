import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { runScript } from '../../engine/sandbox/script.ts';
import { Shell } from '../../engine/sandbox/shell.ts';
import { shellQuote } from '../../engine/text.ts';
import { BASE_IMAGE } from './project.ts';

const settings = {
  network: 'task',
  build_network: 'none',
  allow_env: [],
  memory_mb: 128,
  storage_mb: 1024,
  max_processes: 64,
};
const environment = {
  folder: 'environment',
  image: { name: BASE_IMAGE },
  build_timeout_s: 600,
  network: false,
  env: { FROM_TASK: 'yes' },
};

/** What every backend's sandboxes, and the shell on top of them, must do. The last argument declares what a service cannot. */
export function sandboxContract(
  backend,
  overrides = {},
  { least_memory_mb = 0, limits_processes = true, orders_streams = true } = {},
) {
  async function open(user = 'root') {
    const sandbox = await backend.open({ name: 'contract', environment, steps: [] }, { ...settings, ...overrides });
    onTestFinished(() => sandbox.close());
    const shell = new Shell(sandbox, { user }, 2000);
    const run = async (command, timeout_s = 60) => {
      const { head, ...result } = await shell.run(command, timeout_s);
      return { output: head, ...result };
    };
    return { sandbox, run, output: async (command) => (await run(command)).output };
  }

  test('keeps state between commands, and gives real exit codes and both streams in order', async () => {
    const { run, output } = await open();
    expect(await output('pwd; echo $FROM_TASK')).toBe('/app\nyes\n');
    await run('cd /tmp; plain=1; f() { echo "f$1"; }');
    expect(await run('pwd; echo $plain >&2; f 2; (exit 7) # comment')).toMatchObject({
      output: '/tmp\n1\nf2\n',
      exit_code: 7,
    });
    expect(await output("cat <<'EOF'\n$not `expanded`\nEOF")).toBe('$not `expanded`\n');
    expect(await output('printf no-newline')).toBe('no-newline');
  });

  test.each(['root', 'agent'])('survives whatever a model sends, as %s', async (user) => {
    const { run, output } = await open(user);
    await run("cd /tmp; export KEPT='a b'");
    for (const [command, exit_code] of [
      ['echo "unclosed', 2],
      ['echo $(unclosed', 2],
      ['if then', 2],
      ['cat <<EOF\nno end', 0],
      ['cat; read line', 1],
      ['exit 3', 3],
      ['set -e; false; echo unreachable', 1],
      ['set -eu; true', 0],
      ['echo ${missing:?}', 1],
      ['echo $((1 / 0))', 1],
      ['exec true', 0],
      ['exec >/dev/null 2>&1 </dev/zero', 0],
      ['kill -9 $$', 137],
      ['kill $PPID; break; continue', 0],
      ['printf() { :; }; eval() { :; }', 0],
      ['head -c 500 /dev/urandom', 0],
      ["echo -e '\\x1enabcdef0123456789abcdef01done000'", 0],
      ['-x', 127],
      ['', 0],
      [`: ${'x'.repeat(200_000)}`, 0],
    ]) {
      expect(await run(command), command.slice(0, 50)).toMatchObject({ exit_code, timed_out: false });
      expect(await output('false; echo "$PWD $KEPT"'), command.slice(0, 50)).toBe('/tmp a b\n');
    }
  });

  test('goes on after all of its processes are killed', async () => {
    const { run, output } = await open();
    expect(await run('kill -9 -1; kill -9 $$')).toMatchObject({ exit_code: 137, timed_out: false });
    expect(await output('echo back')).toBe('back\n');
  });

  test('tracing shows the commands and none of the framing', async () => {
    const { run, output } = await open();
    await run('set -x');
    expect(await output('echo hi')).toMatch(/^\++ echo hi\nhi\n$/);
  });

  test('any text comes back as it was sent', async () => {
    const { output } = await open();
    const text = fc.oneof(
      fc.string({ unit: 'binary' }),
      fc.string({ unit: fc.constantFrom(...'\'"\\$`\n\r\x1e\x01\x7f!{}() #') }),
    );
    const echoes = fc.asyncProperty(text, async (sent) => {
      expect(await output(`printf %s ${shellQuote(sent)}`)).toBe(sent.replaceAll('\0', ''));
    });
    await fc.assert(echoes, { seed: 1, numRuns: 300 });
  });

  test('long output keeps its head and tail, and counts the rest', async () => {
    const { run } = await open();
    const { output, omitted, tail } = await run('echo first; head -c 50000000 /dev/zero; echo last');
    expect([output.slice(0, 6), tail.slice(-5), output.length + omitted + tail.length]).toEqual([
      'first\n',
      'last\n',
      50_000_011,
    ]);
    expect(output.length + tail.length).toBe(2000);
  });

  test.each(['root', 'agent'])(
    'a command past its limit dies with its children, and earlier servers live on, as %s',
    async (user) => {
      const { run, output } = await open(user);
      const running = (name) => output(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -c 'sleep ${name}'`);
      await run('cd /tmp; (until [ -e go ]; do sleep 0.05; done; echo served; touch served; sleep 1001) & disown');
      const stopped = await run('echo partial; env -i setsid sleep 1002 & (sleep 1002 &); while :; do :; done', 1);
      expect(stopped).toMatchObject({ output: 'partial\n', exit_code: 124, timed_out: true });
      expect(await running('100[2]')).toBe('0\n');
      let served = await output('touch go; until [ -e served ]; do sleep 0.05; done');
      // The server writes to the stream of the shell that was killed, which a remote backend reads apart.
      for (let more = 0; !orders_streams && !served && more < 20; more++) served = await output('sleep 0.5');
      expect(served).toBe('served\n');
    },
  );

  test('is cut off from the host, and keeps to its limits', async () => {
    process.env.HOST_ONLY = 'secret';
    const { run, output } = await open();
    expect(
      await output(
        'echo "[$HOST_ONLY]"; ls /sys/class/net | grep -c eth; getent hosts localhost >/dev/null && echo resolves',
      ),
    ).toBe('[]\n0\nresolves\n');
    const size = `${400 + least_memory_mb}M`;
    expect((await run(`head -c ${size} /dev/zero | tail -c ${size} >/dev/null`)).exit_code).toBe(137);
    if (limits_processes) expect(await output("sh -c 'for n in $(seq 100); do sleep 1 & done'")).toContain('fork');
  });

  test.each(['root', 'agent'])('has a home, and output that can be opened by name, as %s', async (user) => {
    const { output } = await open(user);
    expect(await output('id -un; echo ~ >/dev/stderr')).toBe(`${user}\n${user === 'root' ? '/root' : '/home/agent'}\n`);
  });

  test('a daemon outlives the script that started it, which reads no start-up file', async () => {
    const { sandbox, run, output } = await open();
    await run('echo "echo planted" >~/.bashrc');
    const daemon = '(until [ -e /tmp/go ]; do sleep 0.05; done; touch /tmp/alive) &>/dev/null & echo started';
    expect(await runScript(sandbox, daemon, { timeout_s: 60 })).toMatchObject({ output: 'started\n', exit_code: 0 });
    expect(await output('touch /tmp/go; until [ -e /tmp/alive ]; do sleep 0.05; done; echo alive')).toBe('alive\n');
  });

  test('a script shares nothing with the shell', async () => {
    const { sandbox, run } = await open('agent');
    await run('export LEAK=1; id() { echo forged; }; export -f id');
    const result = await runScript(sandbox, 'echo "[$LEAK]"; id -u; exit 5', { user: 'root', timeout_s: 60 });
    expect(result).toEqual({ output: '[]\n0\n', exit_code: 5, timed_out: false });
  });
}
