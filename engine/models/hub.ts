import { createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { getHFHubCachePath, getRepoFolderName, HubApiError, listFiles, modelInfo } from '@huggingface/hub';
import { FatalError, UsageError } from '../errors.ts';
import { lookUp, replaceFile } from '../hosts/lookups.ts';
import { exists } from '../store/store.ts';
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

export function resolveSnapshot(repo: string, revision: string): Promise<HubSnapshot> {
  const signal = AbortSignal.timeout(LOOKUP_TIMEOUT_MS);
  const options = { ...hub(), fetch: ((url, init) => fetch(url, { ...init, signal })) as typeof fetch };
  return lookUp(
    ['hub', options.hubUrl, repo, revision],
    `"${repo}" is not a folder, and the Hub cannot be asked about it`,
    async () => {
      const { sha: commit } = await modelInfo({ ...options, name: repo, revision, additionalFields: ['sha'] }).catch(
        (error) => {
          if (!(error instanceof HubApiError && REFUSALS.includes(error.statusCode))) throw error;
          throw new UsageError(
            `"${repo}" is not a folder, and the Hub has no such model at revision ${revision} ` +
              `(status ${error.statusCode}); a private or gated one needs HF_TOKEN`,
          );
        },
      );
      const files: HubSnapshot['files'] = [];
      for await (const { path, size, lfs, oid = '' } of listFiles({ ...options, repo, revision: commit })) {
        if (isModelFile(path)) files.push({ path, size, oid: lfs?.oid ?? oid });
      }
      return { repo, commit, files };
    },
  );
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
    await replaceFile(join(folder, path), async (draft) => {
      await pipeline(body, createWriteStream(draft, { flush: true }));
      if ((await stat(draft)).size !== size) throw new Error(`The download of ${path} of ${repo} was cut short.`);
    });
  }
  return folder;
}
