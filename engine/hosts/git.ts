import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { messageOf, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';
import { Store } from '../store/store.ts';
import { onPath, run } from './commands.ts';
import { lookUp } from './lookups.ts';

const COMMIT = /^[0-9a-f]{40}$/;
const GIT_URL = /^((https?|ssh|git|file):\/\/|[\w.-]+@[\w.-]+:)/;

export const isGitUrl = (text: string): boolean => GIT_URL.test(text);

export interface Checkout {
  folder: string;
  commit: string;
}

/** The commit that a branch or tag is at now. A commit needs no network. */
export async function resolveCommit(url: string, revision = 'HEAD'): Promise<string> {
  if (!isGitUrl(url)) throw new UsageError(`"${url}" is not a git URL`);
  if (/^https?:\/\/[^/]*@/.test(url))
    throw new UsageError("a git URL cannot hold a password; use git's credential helper");
  return COMMIT.test(revision)
    ? revision
    : lookUp(['git', url, revision], `${url} cannot be read`, () => resolveRevision(url, revision));
}

/** A revision's files, or those under `paths`, in the user's cache. */
export async function checkout(url: string, revision = 'HEAD', paths: string[] = []): Promise<Checkout> {
  const commit = await resolveCommit(url, revision);
  const cache = new Store(cachePath('git'));
  const ref = `${commit}-${keyOf(paths.toSorted()).slice(0, 8)}`;
  if (!(await cache.has(ref))) {
    await cache
      .commit(ref, (folder) => fetchInto(folder, url, commit, paths))
      .catch((error) => {
        throw new UsageError(`${url} cannot be read at ${commit}: ${messageOf(error)}`);
      });
  }
  return { folder: cache.path(ref), commit };
}

// The URL may come from a registry file, so git neither asks for a password nor changes line endings.
const git = (args: string[], input?: string) =>
  run('git', ['-c', 'core.autocrlf=false', ...args], { env: { GIT_TERMINAL_PROMPT: '0' }, input });

async function resolveRevision(url: string, revision: string): Promise<string> {
  // An annotated tag is listed twice, and its commit comes second.
  const listing = await git(['ls-remote', '--', url, revision, `${revision}^{}`]);
  const names = [`refs/tags/${revision}^{}`, `refs/tags/${revision}`, `refs/heads/${revision}`, revision];
  const commits = new Map(listing.split('\n').map((line) => line.split('\t').reverse() as [string, string]));
  const commit = names.map((name) => commits.get(name)).find(Boolean);
  if (!commit) throw new UsageError(`${url} has no branch or tag ${revision}, and a commit needs all 40 digits`);
  return commit;
}

async function fetchInto(folder: string, url: string, commit: string, paths: string[]): Promise<void> {
  const here = (args: string[], input?: string) => git(['-C', folder, ...args], input);
  await here(['init', '--quiet']);
  await here(['remote', 'add', 'origin', url]);
  if (paths.length > 0)
    await here(['sparse-checkout', 'set', '--no-cone', '--stdin'], paths.map((path) => `/${path}\n`).join(''));
  await here(['fetch', '--quiet', '--depth=1', ...(paths.length > 0 ? ['--filter=blob:none'] : []), 'origin', commit]);
  await here(['checkout', '--quiet', commit]);
  // Without git-lfs, large files would silently be their pointers.
  if (await here(['ls-files', '--', ':(attr:filter=lfs)'])) {
    if (!(await onPath('git-lfs'))) throw new Error('it keeps files in Git LFS; install git-lfs');
    await here(['lfs', 'install', '--local', '--skip-smudge']);
    await here(['lfs', 'pull', ...(paths.length > 0 ? [`--include=${paths.join(',')}`] : [])]);
  }
  await rm(join(folder, '.git'), { recursive: true });
}
