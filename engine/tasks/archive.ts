import type { Stats } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { create, type ReadEntry } from 'tar';

/** A folder's content as a tar stream, with modes that do not depend on the umask of whoever wrote it. */
export async function archive(folder: string, keep: (path: string) => boolean = () => true): Promise<Readable> {
  // The prefix keeps tar from reading a name that starts with "@" as an archive to include.
  const names = (await readdir(folder)).map((name) => `./${name}`);
  const filter = (path: string, stats: Stats | ReadEntry) => {
    if ('isDirectory' in stats && stats.isDirectory()) stats.mode |= 0o755;
    return keep(path.slice('./'.length));
  };
  return Readable.from(create({ cwd: folder, portable: true, filter }, names.length > 0 ? names : ['.']));
}
