import { hash, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { parquetWriteBuffer } from 'hyparquet-writer';
import { onTestFinished } from 'vitest';
import { parse } from 'yaml';

export const HUB_TOKEN = 'hf_onlyForTheLocalServer';
const PAGE_SIZE = 5;
const PART_BYTES = 16 * 1024;

/** A Parquet file of flat rows. An object or a list in a cell is stored as JSON. */
export function parquet(rows, options = {}) {
  const columnData = Object.keys(rows[0]).map((name) => ({ name, data: rows.map((row) => row[name]) }));
  return Buffer.from(parquetWriteBuffer({ columnData, ...options }));
}

const isLarge = (path) => /\.(parquet|safetensors|gz|zip|tar)$/.test(path);
const sha256 = (bytes) => hash('sha256', bytes);
const gitHash = (bytes) => hash('sha1', Buffer.concat([Buffer.from(`blob ${bytes.length}\0`), bytes]));

/**
 * The part of the Hugging Face Hub's API that `@huggingface/hub` uses to list, download, create and commit, with paged
 * listings and LFS, whole or in parts. A repository is named like `datasets/org/name` or `models/org/name`.
 */
export async function hubServer() {
  const repos = new Map();
  const objects = new Map();
  const parts = new Map();

  const commit = (repo, files) => {
    const sha = hash('sha1', randomUUID());
    repo.commits.push({ sha, files });
    return sha;
  };
  const create = (id, isPrivate) => {
    repos.set(id, { private: isPrivate, commits: [] });
    commit(repos.get(id), { '.gitattributes': Buffer.from('*.parquet filter=lfs\n') });
  };

  const hub = {
    repos,
    /** Each as `METHOD /path`. */
    requests: [],
    /** The transfers that the client last offered. */
    transfers: [],
    /** Called first. It returns true if it has dealt with the request, such as by cutting it off. */
    intercept: (_request, _response) => false,
    files: (id) => repos.get(id).commits.at(-1).files,
    put(id, files, isPrivate = false) {
      if (!repos.has(id)) create(id, isPrivate);
      const added = Object.entries(files).map(([path, content]) => [path, Buffer.from(content)]);
      return commit(repos.get(id), { ...hub.files(id), ...Object.fromEntries(added) });
    },
    env: ({ root }) => ({ HF_ENDPOINT: hub.url, HF_TOKEN: HUB_TOKEN, HF_HUB_CACHE: join(root, 'hf-cache') }),
  };

  const refuse = (status, error) => ({ status, body: { error } });

  function tree({ files }, url) {
    const isRecursive = url.searchParams.get('recursive') === 'true';
    const entries = new Map();
    for (const [path, bytes] of Object.entries(files)) {
      const [top] = path.split('/');
      if (top !== path) entries.set(top, { type: 'directory', path: top, size: 0, oid: gitHash(Buffer.from(top)) });
      const lfs = isLarge(path) ? { oid: sha256(bytes), size: bytes.length, pointerSize: 130 } : undefined;
      const oid = gitHash(lfs ? Buffer.from(lfs.oid) : bytes);
      if (top === path || isRecursive) entries.set(path, { type: 'file', path, size: bytes.length, oid, lfs });
    }
    const end = Number(url.searchParams.get('cursor')) + PAGE_SIZE;
    url.searchParams.set('cursor', end);
    const headers = end < entries.size ? { link: `<${url}>; rel="next"` } : {};
    return { headers, body: [...entries.values()].slice(end - PAGE_SIZE, end) };
  }

  function batch({ transfers, objects: wanted }) {
    hub.transfers = transfers;
    const offer = ({ oid, size }) => {
      if (objects.has(oid)) return { oid, size };
      const href = `${hub.url}/storage/${oid}`;
      const numbers = Array.from({ length: Math.ceil(size / PART_BYTES) }, (_, at) => String(at + 1).padStart(5, '0'));
      const header = { chunk_size: String(PART_BYTES), ...Object.fromEntries(numbers.map((n) => [n, `${href}/${n}`])) };
      return { oid, size, actions: { upload: size > PART_BYTES ? { href, header } : { href } } };
    };
    return { body: { transfer: 'multipart', objects: wanted.map(offer) } };
  }

  function storage(method, [oid, part], body) {
    if (part) {
      parts.set(sha256(body), body);
      return { headers: { etag: sha256(body) } };
    }
    const bytes = method === 'PUT' ? body : Buffer.concat(JSON.parse(body).parts.map(({ etag }) => parts.get(etag)));
    if (sha256(bytes) !== oid) return refuse(400, 'The content does not match its hash');
    objects.set(oid, bytes);
    return {};
  }

  function applyCommit(repo, lines) {
    const head = repo.commits.at(-1);
    const files = { ...head.files };
    for (const { key, value } of lines.map((line) => JSON.parse(line))) {
      if (key === 'header' && (value.parentCommit ?? head.sha) !== head.sha) return refuse(412, 'The branch has moved');
      if (key === 'file') files[value.path] = Buffer.from(value.content, 'base64');
      if (key === 'lfsFile' && !objects.has(value.oid)) return refuse(422, 'The LFS object was not uploaded');
      if (key === 'lfsFile') files[value.path] = objects.get(value.oid);
      if (key === 'deletedFile' && !files[value.path]) return refuse(404, 'There is no such file to delete');
      if (key === 'deletedFile') delete files[value.path];
    }
    const commitOid = commit(repo, files);
    return { body: { commitOid, commitUrl: `${hub.url}/commit/${commitOid}` } };
  }

  function answer({ method, headers }, url, body) {
    const isOwner = headers.authorization === `Bearer ${HUB_TOKEN}`;
    const path = url.pathname.split('/').slice(1).map(decodeURIComponent);
    if (path[0] === 'storage') return storage(method, path.slice(1), body);
    if (method === 'POST' && !isOwner) return refuse(401, 'Invalid username or password.');
    if (url.pathname === '/api/repos/create') {
      const { type, organization, name, visibility } = JSON.parse(body);
      const id = `${type}s/${organization}/${name}`;
      if (repos.has(id)) return refuse(409, 'You already created this repo');
      create(id, visibility === 'private');
      return { body: { url: `${hub.url}/${id}`, id } };
    }

    const typed = path[0] === 'api' ? path.slice(1) : path[0] === 'datasets' ? path : ['models', ...path];
    const [type, org, name, action = 'revision', revision = 'main', ...file] = typed;
    const repo = repos.get(`${type}/${org}/${name?.replace(/\.git$/, '')}`);
    if (!repo || (repo.private && !isOwner)) return refuse(isOwner ? 404 : 401, 'Repository not found');
    if (action === 'info') return batch(JSON.parse(body));
    const at = repo.commits.findLast(({ sha }) => [sha, 'main', 'HEAD'].includes(revision));
    if (!at) return refuse(404, 'Invalid rev id');
    if (action === 'tree') return tree(at, url);
    if (action === 'commit') return applyCommit(repo, String(body).split('\n'));
    if (action === 'resolve')
      return at.files[file.join('/')] ? { body: at.files[file.join('/')] } : refuse(404, 'Entry not found');
    if (action === 'preupload') {
      const modeOf = ({ path }) => ({ path, uploadMode: isLarge(path) ? 'lfs' : 'regular' });
      return { body: { files: JSON.parse(body).files.map(modeOf) } };
    }
    if (action !== 'revision') return refuse(404, 'Not served here');
    const cardData = parse(/^---\n(.*?)\n---/s.exec(at.files['README.md'])?.[1] ?? '') ?? undefined;
    return { body: { id: `${org}/${name}`, sha: at.sha, private: repo.private, cardData } };
  }

  const server = createServer(async (request, response) => {
    const url = new URL(request.url, hub.url);
    hub.requests.push(`${request.method} ${url.pathname}`);
    if (hub.intercept(request, response)) return;
    const received = await buffer(request).catch(() => undefined);
    if (!received) return;
    const { status = 200, headers, body = {} } = answer(request, url, received);
    const isFile = Buffer.isBuffer(body);
    response.writeHead(status, {
      'content-type': isFile ? 'application/octet-stream' : 'application/json',
      ...headers,
    });
    response.end(isFile ? body : JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  hub.url = `http://127.0.0.1:${server.address().port}`;
  return hub;
}
