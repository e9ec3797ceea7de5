import { createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { getHFHubCachePath, getRepoFolderName } from '@huggingface/hub';
import { mapLimit } from '../async.ts';
import { FatalError } from '../errors.ts';
import { replaceFile } from '../replace-file.ts';
import { exists } from '../store/store.ts';
import { hubOptions, REFUSALS } from './client.ts';
import type { HubSnapshot } from './snapshot.ts';

const DOWNLOADS_AT_ONCE = 8;

/** By default into the cache that Hugging Face's own libraries use, so neither fetches what the other has. */
export async function downloadSnapshot(
  { type, repo, commit, files }: HubSnapshot,
  signal: AbortSignal,
  cache = getHFHubCachePath(),
) {
  const stray = [commit, ...files.map(({ path }) => path)].find((path) => path.split('/').includes('..'));
  if (stray) throw new FatalError(`The Hub names "${stray}" in ${repo}, which leaves the repository.`);
  const folder = join(cache, getRepoFolderName({ type, name: repo }), 'snapshots', commit);
  const { hubUrl, accessToken, fetch } = hubOptions(signal);
  const base = `${hubUrl}/${type === 'model' ? '' : 'datasets/'}${repo}/resolve/${commit}`;
  const headers = accessToken ? { authorization: `Bearer ${accessToken}` } : undefined;
  await mapLimit(files, DOWNLOADS_AT_ONCE, async ({ path, size }) => {
    if (await exists(join(folder, path))) return;
    // A plain GET: the client's own download needs range and Xet requests that mirrors do not all serve.
    const url = `${base}/${path.split('/').map(encodeURIComponent).join('/')}`;
    const { ok, status, body } = await fetch(url, { headers });
    const failure = `The Hub answered ${status} for ${path} of ${repo}.`;
    if (REFUSALS.includes(status)) throw new FatalError(`${failure} A private or gated ${type} needs HF_TOKEN.`);
    if (!ok || !body) throw new Error(failure);
    await replaceFile(join(folder, path), async (draft) => {
      await pipeline(body, createWriteStream(draft, { flush: true }));
      if ((await stat(draft)).size !== size) throw new Error(`The download of ${path} of ${repo} was cut short.`);
    });
  });
  return folder;
}
