import { rm, writeFile } from 'node:fs/promises';
import { FatalError, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { lookUp } from '../hosts/lookups.ts';
import { cachePath } from '../paths.ts';
import { Store } from '../store/store.ts';

/** A task on the Harbor hub, pinned by its content. */
export interface HubTask {
  name: string;
  content_hash: string;
}

interface TaskRow {
  task_version: { content_hash: string; package: { name: string; org: { name: string } } } | null;
}

const PAGE_SIZE = 1000;
const TIMEOUT_MS = 600_000;

// The hub is a Supabase project. Its address and its key for anonymous readers are public, and Harbor reads the same variables.
const hubUrl = () => process.env.HARBOR_SUPABASE_URL || 'https://ofhuhcpkvzjlejydnvyd.supabase.co';
const anonymousKey = () =>
  process.env.HARBOR_SUPABASE_PUBLISHABLE_KEY || 'sb_publishable_Z-vuQbpvpG-PStjbh4yE0Q_e-d3MTIH';

async function request(path: string, body?: object): Promise<Response> {
  const response = await fetch(`${hubUrl()}/${path}`, {
    method: body ? 'POST' : 'GET',
    headers: { apikey: anonymousKey(), authorization: `Bearer ${anonymousKey()}`, 'content-type': 'application/json' },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok)
    throw new Error(`The Harbor hub answered ${response.status}: ${(await response.text()).slice(0, 300)}`);
  return response;
}

const rows = async <T>(table: string, query: Record<string, string>) =>
  (await request(`rest/v1/${table}?${new URLSearchParams(query)}`)).json() as Promise<T[]>;

/** The tasks of the public dataset `org/name@ref`, where `ref` is a tag, a revision number or a `sha256:` digest. */
export function hubTasks(reference: string): Promise<HubTask[]> {
  return lookUp(
    ['harbor-hub', hubUrl(), reference],
    `"${reference}" is not a folder, and the Harbor hub cannot be asked about it`,
    async () => {
      const id = await versionId(reference);
      const tasks: HubTask[] = [];
      for (let page: TaskRow[] | undefined; page?.length !== 0; ) {
        page = await rows<TaskRow>('dataset_version_task', {
          select: 'task_version:task_version_id(content_hash,package:package_id(name,org:org_id(name)))',
          dataset_version_id: `eq.${id}`,
          order: 'task_version_id',
          offset: String(tasks.length),
          limit: String(PAGE_SIZE),
        });
        for (const { task_version: task } of page) {
          if (!task) throw new UsageError(`${reference} holds tasks that are private or deleted`);
          tasks.push({ name: `${task.package.org.name}/${task.package.name}`, content_hash: task.content_hash });
        }
      }
      return tasks;
    },
  );
}

/** The same dataset by its digest, which no later push can move. */
export function pinnedReference(reference: string): Promise<string> {
  return lookUp(
    ['harbor-hub-digest', hubUrl(), reference],
    `the Harbor hub cannot be asked about ${reference}`,
    async () => {
      const query = { select: 'content_hash', id: `eq.${await versionId(reference)}` };
      const [version] = await rows<{ content_hash: string }>('dataset_version', query);
      if (!version) throw new UsageError(`the Harbor hub has no digest for ${reference}`);
      return `${reference.split('@')[0]}@sha256:${version.content_hash}`;
    },
  );
}

async function versionId(reference: string): Promise<string> {
  const [org, name, ref = 'latest'] = reference.split(/[/@]/);
  const owner = 'package:package_id!inner(name,type,org:org_id!inner(name))';
  const filters = {
    'package.name': `eq.${name}`,
    'package.type': 'eq.dataset',
    'package.org.name': `eq.${org}`,
    limit: '1',
  };
  const column = /^\d+$/.test(ref) ? 'revision' : ref.startsWith('sha256:') ? 'content_hash' : undefined;
  const [version] = column
    ? await rows<{ id: string }>('dataset_version', {
        select: `id,${owner}`,
        [column]: `eq.${ref.replace('sha256:', '')}`,
        ...filters,
      })
    : await rows<{ id: string }>('dataset_version_tag', {
        select: `id:dataset_version_id,${owner}`,
        tag: `eq.${ref}`,
        ...filters,
      });
  if (!version) throw new UsageError(`"${reference}" is not a folder, nor a public dataset on the Harbor hub`);
  return version.id;
}

/** The task's folder in the user's cache. */
export async function downloadHubTask(task: HubTask, signal: AbortSignal): Promise<string> {
  const cache = new Store(cachePath('harbor-hub'));
  const ref = keyOf(task);
  if (await cache.has(ref)) return cache.path(ref);
  const [p_org, p_name] = task.name.split('/');
  const lookup = await request('rest/v1/rpc/resolve_task_version', {
    p_org,
    p_name,
    p_ref: `sha256:${task.content_hash}`,
  });
  const version = (await lookup.json()) as { archive_path: string } | null;
  if (!version) throw new FatalError(`The Harbor hub no longer has ${task.name}.`);
  const { body } = await request(
    `storage/v1/object/packages/${version.archive_path.split('/').map(encodeURIComponent).join('/')}`,
  );
  const { unpackArchive } = await import('./archives.ts');
  await cache.commit(ref, async (folder) => {
    const archive = `${folder}.tar.gz`;
    try {
      await writeFile(archive, body ?? '');
      await unpackArchive(archive, folder, signal, task.name);
    } finally {
      await rm(archive, { force: true });
    }
  });
  return cache.path(ref);
}
