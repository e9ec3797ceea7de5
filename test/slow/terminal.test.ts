import { once } from 'node:events';
import { mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { execa } from 'execa';
import { describe, expect, onTestFinished, test } from 'vitest';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { shellCommand } from '../../engine/launchers/scripts.ts';
import { commands } from '../support/model-server.mjs';
import { eventually, MAIN, project, serve, solving, task } from '../support/project.ts';

const CTRL_C = '\x03';

/** `tmax` on a terminal of 6 rows and 70 columns. */
function onTerminal({ root, env }, ...args) {
  const command = `stty rows 6 cols 70; exec ${shellCommand(['node', MAIN, ...args])}`;
  const running = execa('script', ['-qec', command, '/dev/null'], {
    cwd: root,
    env: { ...env, SHELL: '/bin/sh', TERM: 'xterm' },
    reject: false,
  });
  onTestFinished(() => void running.kill());
  let screen = '';
  running.stdout.setEncoding('utf8').on('data', (text) => {
    screen += text;
  });
  return { running, type: (keys) => running.stdin.write(keys), screen: () => stripVTControlCharacters(screen) };
}

test('a terminal gets bars that fit it, and Ctrl-C gives the command that resumes; a pipe gets plain lines', async () => {
  let command = 'sleep 1000';
  const server = await serve((request) => commands(request.task.startsWith('a') ? 'true' : command)(request));
  const files = solving(server.model);
  for (const name of ['x', 'y', 'z']) files['recipe.yaml'].stages[name] = { uses: 'import', from: './tasks' };
  const folder = await project({ ...task('a'), ...task('b'), ...files });
  const args = ['run', 'recipe.yaml', '--set', 'sandbox={network: none}'];

  const { running, type, screen } = onTerminal(folder, ...args, '--fresh', 'solved');
  await eventually(screen).toMatch(/solved +█{12}░{12} +1\/2 episodes +[\d.]+\/(s|min|h), \w+ left/);
  expect(screen()).toContain('and 1 more');
  type(CTRL_C);
  expect((await running).exitCode).toBe(1);
  expect(screen()).toMatch(/goes on from here:\s+tmax run recipe.yaml --set 'sandbox={network: none}'\s*$/);

  command = 'true';
  server.requests.length = 0;
  const { exitCode, stderr } = await folder.tmax(...args);
  expect(exitCode).toBe(0);
  expect(stderr).toMatch(/^solved: 2\/2 episodes, done in \w+, reward/m);
  expect(stderr).toMatch(/^[ -~\n]*$/);
  expect(new Set(server.requests.map(({ task }) => task[0]))).toEqual(new Set('b'));
});

describe('tmax shell', () => {
  const files = task('a', {
    toml: '[agent]\nuser = "agent"',
    environment: 'workdir = "/home/agent"',
    test: '[[ -e /home/agent/done ]] && r=1 || r=0; echo checked; echo $r >/logs/verifier/reward.txt',
    files: { 'environment/start.txt': 'seeded\n', 'solution/solve.sh': 'touch /home/agent/done' },
  });
  const piped = ({ root, env }, input, ...args) =>
    execa('node', [MAIN, 'shell', ...args], { cwd: root, env, input, reject: false });
  const isGone = async (id) =>
    !(await (await connectDocker()).listContainers({ all: true })).some(({ Id }) => Id.startsWith(id));

  test("is the agent's sandbox, gives the shell's exit status, and leaves nothing", async () => {
    const folder = await project(files);
    const TMPDIR = join(folder.root, 'tmp');
    await mkdir(TMPDIR);
    Object.assign(folder.env, { TMPDIR, HOST_ONLY: 'leaked' });
    const script = 'whoami; cat start.txt; ls /sys/class/net; ls -d /tests /solution 2>/dev/null; echo "[$HOST_ONLY]"';
    const { exitCode, stdout, stderr } = await piped(folder, `echo $HOSTNAME; ${script}; exit 7`, 'tasks/a');
    const [id, ...seen] = stdout.split('\n');
    expect({ exitCode, seen }).toEqual({ exitCode: 7, seen: ['agent', 'seeded', 'lo', '[]'] });
    expect(stderr).toContain('a: write 42');
    expect(await isGone(id)).toBe(true);
    expect([await readdir(folder.root), await readdir(TMPDIR)]).toEqual([['tasks', 'tmp'], []]);
  });

  test('opens a task of a recipe by name, and grades what was done', async () => {
    const folder = await project({ ...files, ...solving(null, { harness: 'nop' }) });
    const named = (input, ...args) => piped(folder, input, ...args, '--recipe', 'recipe.yaml', '--grade');
    expect(await named('', 'a')).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('run it first') });
    await folder.run();
    expect(await named('whoami', 'a', '--root')).toMatchObject({ exitCode: 1, stdout: 'root\nchecked\nReward: 0' });
    const solved = await named('bash /solution/solve.sh', 'mine/a', '--solution');
    expect(solved).toMatchObject({ exitCode: 0, stdout: 'checked\nReward: 1' });
    expect(await folder.containers()).toEqual([]);
  });

  test('on a terminal, has one of the same size, where Ctrl-C stops only the command', async () => {
    const { running, type, screen } = onTerminal(await project(files), 'shell', 'tasks/a');
    await eventually(screen).toContain('agent@');
    type('echo "size $(stty size)"; sh -c \'echo "sleeps $((1+1))"; exec sleep 1000\'\r');
    await eventually(screen).toMatch(/size 6 70\s+sleeps 2/);
    type(CTRL_C);
    await eventually(screen).toMatch(/\^C\s+.*agent@/);
    type('exit 3\r');
    expect((await running).exitCode).toBe(3);
  });

  test.each(['SIGTERM', 'SIGKILL'])('after %s, its container is gone', async (signal) => {
    const folder = await project(files);
    const running = execa('node', [MAIN, 'shell', 'tasks/a'], {
      cwd: folder.root,
      env: { ...folder.env, TMPDIR: folder.root },
      reject: false,
    });
    running.stdin.write('echo $HOSTNAME\n');
    const id = String((await once(running.stdout, 'data'))[0]).trim();
    expect(await isGone(id)).toBe(false);
    running.kill(signal);
    expect((await running).stderr).not.toContain('    at ');
    await eventually(() => isGone(id)).toBe(true);
  });
});
