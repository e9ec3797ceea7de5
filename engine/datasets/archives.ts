import { createReadStream } from 'node:fs';
import { open, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { pipeline, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { crc32, createGunzip } from 'node:zlib';
import { Parser, type ReadEntry } from 'tar';
import { type Entry, openPromise } from 'yauzl';
import { messageOf, UsageError } from '../errors.ts';
import { eachOnce, type TaskFolder, taskFolders } from '../tasks/discover.ts';
import { Allowance, Extraction } from './extraction.ts';
import { isParquet } from './packed.ts';

const MAX_LINK_BYTES = 4096;
/** These are the host's trouble, and not the archive's. */
const HOST_FAULTS = ['ENOSPC', 'EDQUOT', 'EIO', 'EMFILE', 'EROFS'];

/** The tasks in archives, or in the rows of Parquet files, unpacked under `scratch`. */
export async function unpackTasks(files: string[], scratch: string, signal: AbortSignal): Promise<TaskFolder[]> {
  const tasks: TaskFolder[][] = [];
  for (const [index, file] of files.entries()) {
    const [root, label] = [join(scratch, String(index)), basename(file)];
    if (isParquet(file)) tasks.push(await unpackRows(file, root, signal));
    else {
      await unpackArchive(file, root, signal);
      const found = taskFolders(root, { name: label.replace(/(\.tar)?\.\w+$/, ''), within: root, label });
      tasks.push(eachOnce(found, label));
    }
  }
  return tasks.flat();
}

export async function unpackArchive(file: string, root: string, signal: AbortSignal, label = basename(file)) {
  await extract(root, new Allowance((await stat(file)).size), label, signal, async (into) => {
    if (file.endsWith('.zip')) return unzip(file, into, signal);
    await using handle = await open(file);
    const { buffer } = await handle.read(Buffer.alloc(2));
    await untar(createReadStream(file, { signal }), buffer, into);
  });
}

/** As OpenThoughts packs them: `path` is a task's name, and `task_binary` a tar file of its folder. */
async function unpackRows(file: string, scratch: string, signal: AbortSignal): Promise<TaskFolder[]> {
  const { parquetRows } = await import('../hub/parquet.ts');
  const allowance = new Allowance((await stat(file)).size);
  const tasks: TaskFolder[] = [];
  for await (const { path: name, task_binary: bytes } of parquetRows(file, ['path', 'task_binary'])) {
    signal.throwIfAborted();
    if (typeof name !== 'string' || !name || !(bytes instanceof Uint8Array))
      throw new UsageError(`${basename(file)} holds no packed tasks: each row needs a path and a task_binary`);
    const [root, label] = [join(scratch, String(tasks.length)), `${basename(file)}, row ${name}`];
    await extract(root, allowance, label, signal, (into) => untar(Readable.from([Buffer.from(bytes)]), bytes, into));
    const [task, another] = taskFolders(root, { within: root, label });
    if (!task || another) throw new UsageError(`${label} holds more than one task`);
    tasks.push({ ...task, name });
  }
  return tasks;
}

async function extract(
  root: string,
  allowance: Allowance,
  label: string,
  signal: AbortSignal,
  fill: (into: Extraction) => Promise<void>,
): Promise<void> {
  try {
    using extraction = new Extraction(root, allowance);
    await fill(extraction);
    extraction.finish();
  } catch (error) {
    if (signal.aborted || HOST_FAULTS.includes((error as NodeJS.ErrnoException).code ?? '')) throw error;
    throw new UsageError(`${label} cannot be unpacked: ${messageOf(error).replaceAll(`${root}/`, '')}`);
  }
}

/** `start` is the first bytes of `packed`. */
async function untar(packed: Readable, start: Uint8Array, into: Extraction): Promise<void> {
  // Inflated here and not by the parser, so that what lies between and after the entries is counted too.
  const isGzip = start[0] === 0x1f && start[1] === 0x8b;
  const chunks = isGzip ? pipeline(packed, createGunzip({ chunkSize: 64 * 1024 }), () => {}) : packed;
  let ended = false;
  let failure: unknown;
  const onReadEntry = (entry: ReadEntry) => {
    const { type, path, size, mode = 0, linkpath = '' } = entry;
    if (type === 'Directory') into.folder(path);
    else if (type === 'SymbolicLink') into.link(path, linkpath);
    else if (type === 'Link') into.copy(path, linkpath);
    else if (['File', 'OldFile', 'ContiguousFile'].includes(type)) into.file(path, size, mode);
    else throw new Error(`${path} is not a file, a folder or a link`);
    entry.on('data', (chunk) => into.write(chunk));
  };
  const parser = new Parser({ strict: true, brotli: false, maxDecompressionRatio: 0, onReadEntry });
  parser.on('error', (error) => (failure ??= error));
  parser.on('ignoredEntry', ({ path, type }: ReadEntry) => (failure ??= new Error(`${path} is a ${type} entry`)));
  parser.on('eof', () => (ended = true));
  for await (const chunk of chunks) {
    into.allowance.inflate(chunk.length);
    if (!ended) parser.write(chunk);
    if (failure) throw failure;
  }
  if (!ended) throw new Error('it is cut short, or is not a tar file');
}

async function unzip(file: string, into: Extraction, signal: AbortSignal): Promise<void> {
  const zip = await openPromise(file, { autoClose: false });
  try {
    for await (const entry of zip.eachEntry()) {
      signal.throwIfAborted();
      const { fileName: name, uncompressedSize: size } = entry;
      const mode = entry.externalFileAttributes >>> 16;
      if (name.endsWith('/')) into.folder(name);
      else if (isLink(entry)) into.link(name, await text(await zip.openReadStreamPromise(entry)));
      else {
        into.file(name, size, mode);
        let checksum = 0;
        for await (const chunk of await zip.openReadStreamPromise(entry)) {
          checksum = crc32(chunk, checksum);
          into.write(chunk);
        }
        if (checksum !== entry.crc32) throw new Error(`${name} is damaged`);
      }
    }
  } finally {
    zip.close();
  }
}

const isLink = ({ externalFileAttributes, uncompressedSize }: Entry) =>
  externalFileAttributes >>> 28 === 0o12 && uncompressedSize <= MAX_LINK_BYTES;
