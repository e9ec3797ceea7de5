import { FatalError } from '../errors.ts';

/** Says what set-up is doing. Left out, nothing may be installed. */
export type Say = (line: string) => void;

export const isRoot = (): boolean => process.getuid?.() === 0;

export const onPath = async (program: string): Promise<string | undefined> =>
  (await (await import('which')).default(program, { nothrow: true })) ?? undefined;

/** Runs a program to its end, and returns its standard output. A failure says how its output ended. */
export async function run(
  program: string,
  args: string[],
  options: { env?: Record<string, string>; input?: string } = {},
): Promise<string> {
  const { execa } = await import('execa');
  const { failed, all, stdout, shortMessage } = await execa(program, args, {
    env: options.env,
    input: options.input ?? '',
    all: true,
    reject: false,
  });
  if (failed) throw new FatalError(`${shortMessage}\n${all?.slice(-1500) ?? ''}`.trim());
  return stdout;
}

/**
 * Waits its turn: apt-get fails at once if another is running. Its own wait leaves out `update`, which in a container
 * deletes what another is downloading. With `--close`, a service that a package starts does not inherit the lock.
 */
const aptGet = (...args: string[]) =>
  run('flock', ['--close', '/etc/apt', 'apt-get', '-o', 'DPkg::Lock::Timeout=600', ...args], {
    env: { DEBIAN_FRONTEND: 'noninteractive' },
  });

/** Installs Debian packages where this user can. It returns false, having changed nothing, anywhere else. */
export async function aptInstall(packages: string[], say: Say): Promise<boolean> {
  if (!isRoot() || !(await onPath('apt-get'))) return false;
  say(`Installing ${packages.join(', ')} with apt-get`);
  // One broken source fails the update, though the others may be all that the install needs.
  await aptGet('update').catch(() => {});
  await aptGet('install', '-y', '--no-install-recommends', ...packages);
  return true;
}

/** Set-up cannot provide a piece: this names the one command that will. */
export const mustRun = (problem: string, command: string): FatalError =>
  new FatalError(`${problem} Run:\n  ${command}`);
