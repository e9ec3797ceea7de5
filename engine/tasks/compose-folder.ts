import { posix } from 'node:path';
import { parseEnv } from 'node:util';
import { UsageError } from '../errors.ts';
import { decodeText } from '../text.ts';
import { contentOf, digestFiles, isWithin, sizeOf, type TaskFile } from './files.ts';
import type { Env } from './task.ts';

const MAX_TEXT_BYTES = 256 * 1024;

/** The folder of a Compose file, which is all that it may name: the task's tests and solution lie outside it. */
export class ComposeFolder {
  readonly #files: TaskFile[];
  readonly #folder: string;

  constructor(files: TaskFile[], folder: string) {
    this.#files = files;
    this.#folder = folder;
  }

  /** What a path of the Compose file names, and its path in the task. */
  find(...parts: string[]): { path: string; kind?: 'file' | 'folder' } {
    const path = posix.join(this.#folder, ...parts).replace(/\/$/, '');
    if (parts.some((part) => /^[/~]|^\w+:/.test(part)) || !isWithin(path, this.#folder))
      throw new UsageError(`"${parts.at(-1)}" is outside ${this.#folder}/`);
    if (this.#files.some((file) => file.type === 'link' && isWithin(path, file.path)))
      throw new UsageError(`${path} is reached through a link`);
    const found = this.#files.find((file) => isWithin(file.path, path));
    return { path, kind: found && (found.path === path && found.type !== 'folder' ? 'file' : 'folder') };
  }

  require(kind: 'file' | 'folder', ...parts: string[]): string {
    const found = this.find(...parts);
    if (found.kind !== kind) throw new UsageError(`there is no ${kind} ${found.path}`);
    return found.path;
  }

  digest(path: string): string {
    return digestFiles(this.#files.filter((file) => isWithin(file.path, path)));
  }

  text(name: string): string {
    const path = this.require('file', name);
    const file = this.#files.find((each) => each.path === path) as TaskFile & { type: 'text' | 'file' };
    if (sizeOf(file) > MAX_TEXT_BYTES) throw new UsageError(`${path} is larger than the limit of 256 KiB`);
    return file.type === 'text' ? file.text : decodeText(contentOf(file), path);
  }

  env(name: string): Env {
    const text = this.text(name);
    if (/^[^#='\n]*=(?!')[^\n]*\$/m.test(text))
      throw new UsageError(`${name} has a "$" outside single quotes, and variables are not expanded there`);
    return parseEnv(text) as Env;
  }
}
