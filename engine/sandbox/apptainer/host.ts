import { lstat, mkdir, symlink, writeFile } from 'node:fs/promises';
import { hostname, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { FatalError, ignoring, messageOf, Outage } from '../../errors.ts';
import { isRoot, mustRun, onPath, run } from '../../hosts/commands.ts';

const FROM_CONDA = ['apptainer', 'buildah', 'runc', 'slirp4netns'];
const FROM_UTIL_LINUX = ['flock', 'mount', 'nsenter', 'setpriv', 'setsid', 'unshare'];

/** Otherwise a Dockerfile could say `FROM docker-archive:/path`, and read the host's files. */
const ANY = { '': [{ type: 'insecureAcceptAnything' }] };
const REGISTRIES_ONLY = { default: [{ type: 'reject' }], transports: { docker: ANY, 'containers-storage': ANY } };

/** What this user can do on this machine, and where its images are. */
export interface Host {
  folder: string;
  /** Buildah's arguments that select the folder's images. */
  storage: string[];
  policy: string;
  env: Record<string, string>;
  /** Whether the user has subordinate ids. Without them, a sandbox has no user but root. */
  hasUsers: boolean;
}

/** Rejects with a `FatalError` that names whatever the machine lacks. */
export async function inspectHost(): Promise<Host> {
  if (process.platform !== 'linux') throw new FatalError('The apptainer backend needs Linux.');
  if (isRoot()) {
    throw new FatalError(
      "The apptainer backend does not run as root, which a sandbox's root would then be too. Use an ordinary user.",
    );
  }
  for (const program of [...FROM_CONDA, ...FROM_UTIL_LINUX]) {
    if (await onPath(program)) continue;
    const packages = FROM_CONDA.includes(program) ? 'apptainer buildah' : 'util-linux';
    throw mustRun(`The apptainer backend needs ${program} on PATH.`, `conda install -c conda-forge ${packages}`);
  }

  const folder = await privateFolder();
  const policy = join(folder, 'policy.json');
  await writeFile(policy, JSON.stringify(REGISTRIES_ONLY), { flag: 'wx' }).catch(ignoring('EEXIST'));
  // Buildah does not start without finding netavark, which conda-forge leaves out and only bridge networks use.
  await symlink('/bin/false', join(folder, 'netavark')).catch(ignoring('EEXIST'));
  const env = { CONTAINERS_HELPER_BINARY_DIR: folder, BUILDAH_RUNTIME: 'runc', TMPDIR: folder };
  const storage = ['--root', join(folder, 'images'), '--runroot', join(folder, 'run')];
  const ids = await run('buildah', [...storage, 'unshare', 'cat', '/proc/self/uid_map'], { env }).catch((error) => {
    throw new FatalError(`The apptainer backend needs unprivileged user namespaces: ${messageOf(error)}`);
  });
  const hasUsers = ids.trim().includes('\n');
  if (!hasUsers) storage.push('--storage-opt', 'ignore_chown_errors=true');
  return { folder, storage, policy, env, hasUsers };
}

/** Not in the user's cache: on a cluster that is a network file system, on which an overlay cannot be written. */
async function privateFolder(): Promise<string> {
  const uid = process.getuid?.();
  const folder = resolve(process.env.APPTAINER_TMPDIR || tmpdir(), `tmax-${uid}-${hostname()}`);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const stats = await lstat(folder);
  if (!stats.isDirectory() || stats.uid !== uid || stats.mode & 0o077)
    throw new FatalError(`${folder} is not yours alone. Remove it, or set APPTAINER_TMPDIR to another folder.`);
  return folder;
}

export const needsUsers = (what: string): Outage =>
  new Outage(
    'task',
    `${what}, and on Apptainer any user but root needs subordinate ids. ` +
      'Ask an administrator for ranges in /etc/subuid and /etc/subgid, and for newuidmap.',
  );

/** The command that runs a script on the host. */
export const bash = (script: string, ...args: string[]) => ['bash', '--norc', '-c', script, 'tmax', ...args];
