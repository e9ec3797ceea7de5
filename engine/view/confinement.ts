import { randomUUID } from 'node:crypto';
import { realpathSync } from 'node:fs';
import { join, sep } from 'node:path';
import { ignoring } from '../errors.ts';
import type { Locate } from '../report/harbor-result.ts';
import { type Ref, Store } from '../store/store.ts';

/** What `..` or a link puts outside `root` is replaced with a path that does not exist, so readers find it missing. */
export function confinedTo(root: string): Locate {
  const top = join(realpathSync.native(root), sep);
  const nowhere = join(top, randomUUID());
  return (path) => {
    try {
      const real = realpathSync.native(path);
      return join(real, sep).startsWith(top) ? real : nowhere;
    } catch (error) {
      return ignoring('ENOENT', 'ENOTDIR', 'ELOOP', 'EACCES')(error as Error) ?? nowhere;
    }
  };
}

/** A store to read from. Whatever is given one can reach nothing outside it by `path`. */
export class ConfinedStore extends Store {
  readonly locate: Locate = confinedTo(this.root);

  override path(...ref: Ref[]): string {
    return this.locate(super.path(...ref));
  }
}
