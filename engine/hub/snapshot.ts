import { datasetInfo, listFiles, modelInfo } from '@huggingface/hub';
import { UsageError } from '../errors.ts';
import { lookUp } from '../hosts/lookups.ts';
import { hubOptions, isRefusal, type Stop } from './client.ts';

export interface HubRepo {
  type: 'model' | 'dataset';
  repo: string;
}

export interface HubCommit extends HubRepo {
  commit: string;
}

export interface HubFile {
  path: string;
  size: number;
  /** The SHA-256 of a large file, and git's own hash of any other. */
  oid: string;
}

/** Some files of a repository, pinned. It is plain data. */
export interface HubSnapshot extends HubCommit {
  files: HubFile[];
}

/** For each request, since the listing of a large repository has hundreds of pages. */
const REQUEST_TIMEOUT_MS = 20_000;
const NEEDS_TOKEN = 'a private or gated one needs HF_TOKEN';

/** Pins a revision, and gives what `ask` makes of it and of its card. Offline, the last answer to `question` stands. */
export function askHub<T>(
  { type, repo }: HubRepo,
  revision: string,
  question: unknown,
  ask: (pinned: HubCommit, stop: Stop, card: unknown) => Promise<T>,
): Promise<T> {
  const stop = () => AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const options = { ...hubOptions(stop), name: repo, revision };
  const notLocal = `"${repo}" is not a folder, and the Hub`;
  return lookUp(
    ['hub', options.hubUrl, type, repo, revision, question],
    `${notLocal} cannot be asked about it`,
    async () => {
      const request: Promise<{ sha: string; cardData?: unknown }> =
        type === 'model'
          ? modelInfo({ ...options, additionalFields: ['sha'] })
          : datasetInfo({ ...options, additionalFields: ['sha', 'cardData'] });
      const { sha, cardData } = await request.catch((error) => {
        if (!isRefusal(error)) throw error;
        throw new UsageError(
          `${notLocal} has no such ${type} at revision ${revision} (status ${error.statusCode}); ${NEEDS_TOKEN}`,
        );
      });
      return ask({ type, repo, commit: sha }, stop, cardData);
    },
  );
}

export async function filesAt({ type, repo, commit }: HubCommit, stop: Stop, recursive = true): Promise<HubFile[]> {
  const files: HubFile[] = [];
  const entries = listFiles({ ...hubOptions(stop), repo: { type, name: repo }, revision: commit, recursive });
  try {
    for await (const { type, path, size, lfs, oid = '' } of entries) {
      if (type === 'file') files.push({ path, size, oid: lfs?.oid ?? oid });
    }
  } catch (error) {
    if (!isRefusal(error)) throw error;
    throw new UsageError(`the Hub does not list the files of ${repo} (status ${error.statusCode}); ${NEEDS_TOKEN}`);
  }
  return files;
}
