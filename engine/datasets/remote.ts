import { join, posix } from 'node:path';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { mapLimit } from '../async.ts';
import { lookup } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { checkout, isGitUrl, resolveCommit } from '../hosts/git.ts';
import type { HubCommit } from '../hub/snapshot.ts';
import { exists } from '../store/store.ts';
import { eachOnce, isInside, type TaskFolder, taskFolders } from '../tasks/discover.ts';
import { downloadHubTask, type HubTask, hubTasks } from './harbor-hub.ts';
import { registryTasks } from './registry.ts';
import { type Selection, select } from './selection.ts';

interface GitPath {
  url: string;
  commit: string;
  path: string;
}

/** A dataset pinned to its content. Nothing has been downloaded: a worker does that. */
export type Remote =
  | { repository: GitPath; selection: Selection }
  | { listed: (GitPath & { name: string })[] }
  | { hub: HubTask[] }
  | { dataset: HubCommit; path: string; selection: Selection };

/** Pinned here, so that published scores can be compared whatever a registry comes to say. */
const PINNED: Record<string, GitPath & { tasks: number }> = {
  'terminal-bench@2.0': {
    url: 'https://github.com/laude-institute/terminal-bench-2.git',
    commit: '69671fbaac6d67a7ef0dfec016cc38a64ef7a77c',
    path: '',
    tasks: 89,
  },
};

const DOWNLOADS_AT_ONCE = 16;
const HUB_REFERENCE = /^\w[\w.-]*\/\w[\w.-]*@[\w.:-]+$/;
const HUGGING_FACE = /^(?:hf:\/\/datasets\/)?(\w[\w.-]*\/\w[\w.-]*)$/;
const REGISTRY_REFERENCE = /^\w[\w.-]*@[\w.-]+$/;

export const isRepository = (from: string): boolean => isGitUrl(from) || HUGGING_FACE.test(from);

/** Undefined if `from` is not written like a dataset. */
export async function resolveRemote(settings: StageSettings<'import'>, folder: string): Promise<Remote | undefined> {
  const { from, commit, path = '', registry, include, exclude, limit } = settings;
  const selection = { include, exclude, limit };
  if (isGitUrl(from))
    return { repository: { url: from, commit: await resolveCommit(from, commit), path: inside(path) }, selection };
  const repo = registry ? undefined : HUGGING_FACE.exec(from)?.[1];
  if (repo) {
    const { askHub } = await import('../hub/snapshot.ts');
    const dataset = await askHub({ type: 'dataset', repo }, commit ?? 'main', 'commit', async (pinned) => pinned);
    return { dataset, path: inside(path), selection };
  }
  if (HUB_REFERENCE.test(from)) return { hub: select(await hubTasks(from), selection) };
  const pinned = registry ? undefined : lookup(PINNED, from);
  if (pinned) return { repository: pinned, selection };
  if (!registry && !REGISTRY_REFERENCE.test(from)) return undefined;

  const commits = new Map<string, string>();
  const listed: (GitPath & { name: string })[] = [];
  for (const { name, git_url: url, git_commit_id, path } of select(
    await registryTasks(from, folder, registry),
    selection,
  )) {
    const revision = `${url} ${git_commit_id}`;
    const commit = commits.get(revision) ?? (await resolveCommit(url, git_commit_id ?? undefined));
    commits.set(revision, commit);
    listed.push({ name, url, commit, path: inside(path) });
  }
  return { listed };
}

/** Undefined if only a download can tell. */
export function mostTasksIn(remote: Remote): number | undefined {
  if ('hub' in remote) return remote.hub.length;
  if ('listed' in remote) return remote.listed.length;
  return Object.values(PINNED).find(({ commit }) => 'repository' in remote && remote.repository.commit === commit)
    ?.tasks;
}

/** Downloads what is not in the user's cache yet. Archives are unpacked in `scratch`. */
export async function fetchRemote(remote: Remote, scratch: string, signal: AbortSignal): Promise<TaskFolder[]> {
  if ('dataset' in remote) return (await import('./hugging-face.ts')).fetchDataset(remote, scratch, signal);
  if ('hub' in remote) {
    return mapLimit(remote.hub, DOWNLOADS_AT_ONCE, async (task) => ({
      name: task.name,
      folder: await downloadHubTask(task, signal),
    }));
  }
  if ('repository' in remote) {
    const { url, commit, path } = remote.repository;
    const folder = await checkoutOf(url, commit, [path]);
    const name = posix.basename(path || url, '.git');
    const tasks = taskFolders(await folderIn(folder, path), { name, within: folder });
    return eachOnce(select(tasks, remote.selection), 'the repository');
  }
  const roots = new Map<string, string>();
  const tasks: TaskFolder[] = [];
  for (const { name, url, commit, path } of remote.listed) {
    const paths = () => remote.listed.flatMap((task) => (task.commit === commit ? [task.path] : []));
    const root = roots.get(commit) ?? (await checkoutOf(url, commit, paths()));
    roots.set(commit, root);
    tasks.push({ name, folder: await folderIn(root, path) });
  }
  return eachOnce(tasks, 'the dataset');
}

/** An empty path is the whole repository. */
const checkoutOf = async (url: string, commit: string, paths: string[]) =>
  (await checkout(url, commit, paths.includes('') ? [] : paths)).folder;

function inside(path: string): string {
  const normal = posix.normalize(`./${path}`).replace(/^\.\/?$|\/$/, '');
  if (normal.startsWith('..')) throw new UsageError(`the path "${path}" leaves the repository`);
  return normal;
}

/** A repository is untrusted, so a link in it must not lead to a folder of the host. */
async function folderIn(root: string, path: string): Promise<string> {
  const folder = join(root, path);
  if (!(await exists(folder))) throw new UsageError(`the repository has no folder ${path}`);
  if (!isInside(folder, root)) throw new UsageError(`${path} is a link that leaves the repository`);
  return folder;
}
