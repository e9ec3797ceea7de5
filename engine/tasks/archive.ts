import { readdir } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { create } from 'tar';

/** A folder's content as a tar stream, with modes that do not depend on the umask of whoever wrote it. */
export async function archive(folder: string, keep: (path: string) => boolean = () => true): Promise<Readable> {
  // The prefix keeps tar from reading a name that starts with "@" as an archive to include.
  const names = (await readdir(folder)).map((name) => `./${name}`);
  const pack = create(
    {
      cwd: folder,
      portable: true,
      filter: (path, stats) => {
        if ('isDirectory' in stats && stats.isDirectory()) stats.mode |= 0o755;
        return keep(path.slice('./'.length));
      },
    },
    names.length > 0 ? names : ['.'],
  );
  return Readable.from(pack);
}
