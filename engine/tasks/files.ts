import { hash } from 'node:crypto';
import { createReadStream, createWriteStream, readFileSync } from 'node:fs';
import { chmod, lstat, mkdir, readdir, readFile, readlink, symlink, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { ignoring, UsageError } from '../errors.ts';
import { digestFile, keyOf } from '../hash.ts';
import { decodeText } from '../text.ts';

/** What makes up a task. Anything else in its folder, such as a README, changes no result. */
const HARBOR_PARTS = ['environment', 'instruction.md', 'solution', 'steps', 'task.toml', 'tests'];

/** Read by the engine or by a shell, for which line endings carry no meaning. Data files stay byte for byte. */
const TEXT = [
  /^task\.toml$/,
  /^(steps\/[^/]+\/)?(instruction\.md|tests\/test\.sh|solution\/solve\.sh|workdir\/setup\.sh)$/,
  /^(environment\/|(steps\/[^/]+\/)?tests\/)?(Dockerfile|\.dockerignore|docker-compose\.yaml)$/,
  /^(task\.yaml|run-tests\.sh|solution\.sh)$/,
];
/** Folders that the engine reads through. */
const STRUCTURE = /^(environment|solution|tests|steps(\/[^/]+(\/(solution|tests|workdir))?)?)$/;
const MAX_TEXT_BYTES = 16 * 1024 * 1024;

export type TaskFile = { path: string } & (
  | { type: 'text'; text: string; executable: boolean }
  | { type: 'file'; source: string; digest: string; executable: boolean }
  | { type: 'link'; target: string }
  | { type: 'folder' }
);

export const textOf = (files: TaskFile[], path: string): string | undefined =>
  files.flatMap((file) => (file.path === path && file.type === 'text' ? [file.text] : []))[0];

export const hasFile = (files: TaskFile[], path: string): boolean => files.some((file) => file.path === path);

export const filesIn = (files: TaskFile[], folder: string): TaskFile[] =>
  files.filter(({ path }) => path.startsWith(`${folder}/`));

export const textFile = (path: string, text: string): TaskFile => ({
  path,
  type: 'text',
  text,
  executable: path.endsWith('.sh'),
});

const isText = (path: string) => TEXT.some((pattern) => pattern.test(path));

/** Links are recorded, never followed, so a task cannot bring in a file of the host. */
export async function listTaskFiles(root: string, parts = HARBOR_PARTS): Promise<TaskFile[]> {
  const files: TaskFile[] = [];
  const visit = async (path: string): Promise<void> => {
    const source = join(root, path);
    const stats = await lstat(source).catch(ignoring('ENOENT'));
    if (!stats) return;
    const executable = (stats.mode & 0o100) !== 0;
    if (stats.isDirectory()) {
      const names = (await readdir(source)).filter((name) => name !== '.DS_Store');
      if (names.length === 0) files.push({ path, type: 'folder' });
      for (const name of names) await visit(`${path}/${name}`);
    } else if (stats.isSymbolicLink()) {
      if (isText(path) || STRUCTURE.test(path)) throw new UsageError(`${path} is a link; put the real thing there`);
      files.push({ path, type: 'link', target: await readlink(source) });
    } else if (!stats.isFile()) {
      throw new UsageError(`${path} is not a file, a folder or a link`);
    } else if (isText(path)) {
      if (stats.size > MAX_TEXT_BYTES) throw new UsageError(`${path} is larger than the limit of 16 MiB`);
      files.push(textFile(path, decodeText(await readFile(source), path)));
    } else {
      files.push({ path, type: 'file', source, digest: await digestFile(source), executable });
    }
  };
  for (const part of parts) await visit(part);
  return files;
}

export function digestFiles(files: TaskFile[]): string {
  const identity = (file: TaskFile) => {
    if (file.type === 'text') return [hash('sha256', file.text), file.executable];
    if (file.type === 'file') return [file.digest, file.executable];
    return file;
  };
  return keyOf(Object.fromEntries(files.map((file) => [file.path, identity(file)])));
}

export async function writeTaskFiles(root: string, files: TaskFile[]): Promise<void> {
  for (const file of files) {
    const path = join(root, file.path);
    await mkdir(file.type === 'folder' ? path : dirname(path), { recursive: true });
    if (file.type === 'link') await symlink(file.target, path);
    if (file.type === 'text') await writeFile(path, file.text, { flush: true });
    if (file.type === 'file') await pipeline(createReadStream(file.source), createWriteStream(path, { flush: true }));
    if ('executable' in file) await chmod(path, file.executable ? 0o755 : 0o644);
  }
}

export const contentOf = (file: TaskFile & { type: 'text' | 'file' }): Buffer =>
  file.type === 'text' ? Buffer.from(file.text) : readFileSync(file.source);
