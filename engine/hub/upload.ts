import { hash } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { pathToFileURL } from 'node:url';
import { type CommitOperation, commit, createRepo, datasetInfo, HubApiError, modelInfo } from '@huggingface/hub';
import { FatalError } from '../errors.ts';
import { digestFile } from '../hash.ts';
import { hubOptions, isRefusal } from './client.ts';
import { filesAt, type HubFile, type HubRepo } from './snapshot.ts';

/** A timeout, a branch that has moved, and a rate limit. */
const WORTH_RETRYING = [408, 409, 412, 429];

export interface Upload extends HubRepo {
  /** What a new repository is made. True also refuses one that is public. */
  private: boolean;
  title: string;
  /** Which of the repository's other files to delete. */
  isStale(path: string): boolean;
}

export interface Uploaded {
  commit: string;
  private: boolean;
  /** How many files were added, changed or deleted. */
  changed: number;
}

/**
 * Makes the repository hold the files that `prepare` gives, by their paths there, in one commit or in none if it has
 * them. A large file that reached the Hub in an earlier try is not sent again.
 */
export async function upload(
  target: Upload,
  prepare: () => Promise<Record<string, string>>,
  signal: AbortSignal,
): Promise<Uploaded> {
  const { type, repo, title, isStale } = target;
  const options = hubOptions(signal);
  if (!options.accessToken) throw new FatalError('Publishing to the Hub needs HF_TOKEN, with write access.');
  try {
    const head = await openRepo(target, signal);
    if (target.private && !head.private)
      throw new FatalError(
        `${repo} is public, and its visibility is never changed. Make it private, or set private: false.`,
      );
    const files = await prepare();
    const present = new Map((await filesAt({ type, repo, commit: head.sha }, signal)).map((file) => [file.path, file]));
    const operations: CommitOperation[] = [];
    for (const [path, source] of Object.entries(files)) {
      if (!(await isSame(source, present.get(path))))
        operations.push({ operation: 'addOrUpdate', path, content: pathToFileURL(source) });
      present.delete(path);
    }
    for (const path of present.keys()) if (isStale(path)) operations.push({ operation: 'delete', path });
    const result = { commit: head.sha, private: head.private, changed: operations.length };
    if (operations.length === 0) return result;
    const made = await commit({
      ...options,
      ...{ repo: { type, name: repo }, title, operations, parentCommit: head.sha, abortSignal: signal },
      // The client would offer Xet too. LFS is served by the Hub and by its stand-ins alike.
      useXet: false,
    });
    return { ...result, commit: made?.commit.oid ?? head.sha };
  } catch (error) {
    throw error instanceof HubApiError ? explained(error, repo, options.hubUrl) : error;
  }
}

async function openRepo({ type, repo, private: isPrivate }: Upload, signal: AbortSignal) {
  const options = hubOptions(signal);
  const ask = () => {
    const request = { ...options, name: repo, revision: 'main', additionalFields: ['sha' as const] };
    return type === 'model' ? modelInfo(request) : datasetInfo(request);
  };
  return ask().catch(async (error) => {
    if (!isRefusal(error)) throw error;
    const visibility = isPrivate ? 'private' : 'public';
    await createRepo({ ...options, accessToken: options.accessToken ?? '', repo: { type, name: repo }, visibility });
    return ask();
  });
}

async function isSame(source: string, remote: HubFile | undefined): Promise<boolean> {
  const { size } = await stat(source);
  if (remote?.size !== size) return false;
  if (remote.oid.length === 64) return remote.oid === (await digestFile(source));
  return remote.oid === hash('sha1', Buffer.concat([Buffer.from(`blob ${size}\0`), await readFile(source)]));
}

function explained({ statusCode, url, message }: HubApiError, repo: string, hubUrl: string): Error {
  // The address of a part is signed, so it stays out of logs.
  const text = `The Hub answered ${statusCode} while publishing ${repo}: ${message.split('. URL: ')[0]}.`;
  // Storage refuses an address that has expired, and the next try gets a new one.
  const isFinal = url.startsWith(hubUrl) && statusCode < 500 && !WORTH_RETRYING.includes(statusCode);
  if (!isFinal) return new Error(text);
  return new FatalError([401, 403].includes(statusCode) ? `${text} HF_TOKEN needs write access there.` : text);
}
