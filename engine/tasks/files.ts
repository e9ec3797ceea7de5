import { hash } from 'node:crypto';
import {
  closeSync,
  constants,
  createReadStream,
  createWriteStream,
  type Dirent,
  fstatSync,
  lstatSync,
  openSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  readSync,
  type Stats,
} from 'node:fs';
import { chmod, mkdir, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { UsageError } from '../errors.ts';
import { digestFile, keyOf } from '../hash.ts';
import { decodeText } from '../text.ts';

/** What makes up a task. Anything else in its folder, such as a README, changes no result. */
const HARBOR_PARTS = ['environment', 'instruction.md', 'solution', 'steps', 'task.toml', 'tests'];

/** Read by the engine or by a shell, for which line endings carry no meaning. Data files stay byte for byte. */
const TEXT = [
  /^task\.toml$/,
  /^(steps\/[^/]+\/)?(instruction\.md|tests\/test\.sh|solution\/solve\.sh|workdir\/setup\.sh)$/,
  /^(environment\/|(steps\/[^/]+\/)?tests\/)?(Dockerfile|\.dockerignore|docker-compose\.yaml)$/,
  /^(task\.yaml|run-tests\.sh|solution\.sh|task\.json|container\.def|image\.txt)$/,
];
/** Folders that the engine reads through. */
const STRUCTURE = /^(environment|solution|tests|steps(\/[^/]+(\/(solution|tests|workdir))?)?)$/;
const MAX_TEXT_BYTES = 16 * 1024 ** 2;
const MAX_TASK_BYTES = 16 * 1024 ** 3;
const MAX_TASK_FILES = 100_000;
/** Of one task's data files. The rest are streamed. */
const BYTES_IN_MEMORY = 4 * 1024 ** 2;

export type TaskFile = { path: string } & (
  | { type: 'text'; text: string; executable: boolean }
  /** `source` is its bytes, or the path of a file that has them. */
  | { type: 'file'; source: Buffer | string; digest: string; executable: boolean }
  | { type: 'link'; target: string }
  | { type: 'folder' }
);

export function textOf(files: TaskFile[], path: string): string | undefined {
  const file = files.find((each) => each.path === path);
  return file?.type === 'text' ? file.text : undefined;
}

export const hasFile = (files: TaskFile[], path: string): boolean => files.some((file) => file.path === path);

export const filesIn = (files: TaskFile[], folder: string): TaskFile[] =>
  files.filter(({ path }) => path.startsWith(`${folder}/`));

export const textFile = (path: string, text: string): TaskFile => ({
  path,
  type: 'text',
  text,
  executable: path.endsWith('.sh'),
});

export const isWithin = (path: string, folder: string) => path === folder || path.startsWith(`${folder}/`);

const isText = (path: string) => TEXT.some((pattern) => pattern.test(path));

/** Whether an entry at the top of a task's folder is part of the task. */
export type Parts = (name: string) => boolean;

export const entriesIn = (folder: string): Dirent[] => readdirSync(folder, { withFileTypes: true });

// A corpus is mostly small files, for which a synchronous call costs far less than a trip to the thread pool.

/** Each file, link and empty folder of a task, by its path there. Links are never followed. */
export function walkTask(root: string, parts: Parts, top = entriesIn(root)): [string, Dirent][] {
  const found: [string, Dirent][] = [];
  const visit = (path: string, entry: Dirent) => {
    const children = entry.isDirectory() ? entriesIn(`${root}/${path}`).filter(({ name }) => name !== '.DS_Store') : [];
    if (children.length === 0) found.push([path, entry]);
    if (found.length > MAX_TASK_FILES) throw new UsageError('has more than the limit of 100,000 files');
    for (const child of children) visit(`${path}/${child.name}`, child);
  };
  for (const entry of top) if (parts(entry.name)) visit(entry.name, entry);
  return found;
}

export const isHarborPart: Parts = (name) => HARBOR_PARTS.includes(name);

/** Is told of each entry that `walkTask` gives, in its order. */
export type OnEntry = (path: string, stats: Stats) => void;

/** Links are recorded, never followed, so a task cannot bring in a file of the host. */
export async function listTaskFiles(
  root: string,
  parts = isHarborPart,
  top?: Dirent[],
  onEntry?: OnEntry,
): Promise<TaskFile[]> {
  let total = 0;
  const readFile = (path: string): TaskFile => {
    const source = `${root}/${path}`;
    const descriptor = openSync(source, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      const stats = fstatSync(descriptor);
      onEntry?.(path, stats);
      const { size, mode } = stats;
      total += size;
      if (isText(path) && size > MAX_TEXT_BYTES) throw new UsageError(`${path} is larger than the limit of 16 MiB`);
      if (total > MAX_TASK_BYTES) throw new UsageError('is larger than the limit of 16 GiB');
      if (isText(path)) return textFile(path, withLineFeeds(decodeText(readBytes(descriptor, size), path)));
      const executable = (mode & 0o100) !== 0;
      if (total > BYTES_IN_MEMORY) return { path, type: 'file', source, digest: '', executable };
      return dataFile(path, readBytes(descriptor, size), executable);
    } finally {
      closeSync(descriptor);
    }
  };
  const files = walkTask(root, parts, top).map(([path, entry]): TaskFile => {
    if (entry.isFile()) return readFile(path);
    onEntry?.(path, lstatSync(`${root}/${path}`));
    if (entry.isDirectory()) return { path, type: 'folder' };
    if (!entry.isSymbolicLink()) throw new UsageError(`${path} is not a file, a folder or a link`);
    if (isText(path) || STRUCTURE.test(path)) throw new UsageError(`${path} is a link; put the real thing there`);
    return { path, type: 'link', target: readlinkSync(`${root}/${path}`) };
  });
  // Last, so that a task over the limit is refused before its large files are read.
  for (const file of files) if (isStreamed(file)) file.digest = await digestFile(file.source);
  return files;
}

/** In a file that has line feeds, a lone carriage return is data, as in a script that strips them. */
const withLineFeeds = (text: string) => (text.trimEnd().includes('\n') ? text : text.replaceAll('\r', '\n'));

function readBytes(descriptor: number, size: number): Buffer {
  const bytes = Buffer.allocUnsafe(size);
  for (let filled = 0; filled < size; ) {
    const count = readSync(descriptor, bytes, filled, size - filled, filled);
    if (count === 0) return bytes.subarray(0, filled);
    filled += count;
  }
  return bytes;
}

export const isStreamed = (file: TaskFile): file is TaskFile & { type: 'file'; source: string } =>
  file.type === 'file' && typeof file.source === 'string';

export const dataFile = (path: string, source: Buffer, executable: boolean): TaskFile => ({
  path,
  type: 'file',
  source,
  digest: hash('sha256', source),
  executable,
});

export function contentOf(file: TaskFile & { type: 'text' | 'file' }): Buffer {
  if (file.type === 'text') return Buffer.from(file.text);
  return typeof file.source === 'string' ? readFileSync(file.source) : file.source;
}

export function sizeOf(file: TaskFile): number {
  if (file.type === 'text') return Buffer.byteLength(file.text);
  if (file.type !== 'file') return 0;
  return typeof file.source === 'string' ? lstatSync(file.source).size : file.source.length;
}

export function digestFiles(files: TaskFile[]): string {
  const identity = (file: TaskFile) => {
    if (file.type === 'text') return [hash('sha256', file.text), file.executable];
    if (file.type === 'file') return [file.digest, file.executable];
    return file;
  };
  return keyOf(Object.fromEntries(files.map((file) => [file.path, identity(file)])));
}

/** Into an empty folder. Links come last, so that nothing is written through one. */
export async function writeTaskFiles(root: string, files: TaskFile[], { flush = true } = {}): Promise<void> {
  const folders = files.map(({ type, path }) => (type === 'folder' ? path : dirname(path)));
  for (const folder of new Set(folders)) await mkdir(join(root, folder), { recursive: true });
  for (const file of files) {
    if (!('executable' in file)) continue;
    const path = join(root, file.path);
    if (isStreamed(file)) await pipeline(createReadStream(file.source), createWriteStream(path, { flush }));
    else await writeFile(path, contentOf(file), { flush });
    await chmod(path, file.executable ? 0o755 : 0o644);
  }
  for (const file of files) if (file.type === 'link') await symlink(file.target, join(root, file.path));
}
