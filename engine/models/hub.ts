import { randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { mkdir, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { getHFHubCachePath, getRepoFolderName, HubApiError, listFiles, modelInfo } from '@huggingface/hub';
import { FatalError, messageOf, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';
import { exists, readJson, writeJson } from '../store/store.ts';
import { isModelFile } from './model-files.ts';

export interface HubSnapshot {
  repo: string;
  commit: string;
  files: { path: string; size: number; oid: string }[];
}

const LOOKUP_TIMEOUT_MS = 20_000;
const REFUSALS = [401, 403, 404];

const hub = () => ({
  hubUrl: (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/$/, ''),
  accessToken: process.env.HF_TOKEN || undefined,
});

/** Asks the Hub what a revision is now. While the Hub is out of reach, its last answer stands. */
export async function resolveSnapshot(repo: string, revision: string): Promise<HubSnapshot> {
  const remembered = cachePath('hub', `${keyOf([hub().hubUrl, repo, revision])}.json`);
  const signal = AbortSignal.timeout(LOOKUP_TIMEOUT_MS);
  const options = { ...hub(), fetch: ((url, init) => fetch(url, { ...init, signal })) as typeof fetch };
  try {
    const { sha: commit } = await modelInfo({ ...options, name: repo, revision, additionalFields: ['sha'] });
    const files: HubSnapshot['files'] = [];
    for await (const { path, size, lfs, oid = '' } of listFiles({ ...options, repo, revision: commit })) {
      if (isModelFile(path)) files.push({ path, size, oid: lfs?.oid ?? oid });
    }
    const snapshot = { repo, commit, files };
    await replace(remembered, (draft) => writeJson(draft, snapshot));
    return snapshot;
  } catch (error) {
    if (error instanceof HubApiError && REFUSALS.includes(error.statusCode)) {
      throw new UsageError(
        `"${repo}" is not a folder, and the Hub has no such model at revision ${revision} ` +
          `(status ${error.statusCode}); a private or gated one needs HF_TOKEN`,
      );
    }
    if (await exists(remembered)) return readJson(remembered);
    throw new UsageError(`"${repo}" is not a folder, and the Hub cannot be asked about it: ${messageOf(error)}`);
  }
}

/** Downloads into the cache that Hugging Face's own libraries use, so neither fetches what the other has. */
export async function downloadSnapshot({ repo, commit, files }: HubSnapshot, signal: AbortSignal): Promise<string> {
  const folder = join(getHFHubCachePath(), getRepoFolderName({ type: 'model', name: repo }), 'snapshots', commit);
  const { hubUrl, accessToken } = hub();
  for (const { path, size } of files) {
    if (await exists(join(folder, path))) continue;
    // A plain GET: the client's own download needs range and batch requests that mirrors do not all serve.
    const headers = accessToken ? { authorization: `Bearer ${accessToken}` } : undefined;
    const { ok, status, body } = await fetch(`${hubUrl}/${repo}/resolve/${commit}/${path}`, { headers, signal });
    const failure = `The Hub answered ${status} for ${path} of ${repo}.`;
    if (REFUSALS.includes(status)) throw new FatalError(`${failure} A private or gated model needs HF_TOKEN.`);
    if (!ok || !body) throw new Error(failure);
    await replace(join(folder, path), async (draft) => {
      await pipeline(body, createWriteStream(draft, { flush: true }));
      if ((await stat(draft)).size !== size) throw new Error(`The download of ${path} of ${repo} was cut short.`);
    });
  }
  return folder;
}

async function replace(path: string, write: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.${randomUUID()}.incomplete`;
  await mkdir(dirname(path), { recursive: true });
  try {
    await write(draft);
    await rename(draft, path);
  } finally {
    await rm(draft, { force: true });
  }
}
