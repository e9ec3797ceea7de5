import { closeSync, constants, copyFileSync, mkdirSync, openSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { UsageError } from '../errors.ts';

const FREE_BYTES = 256 * 1024 ** 2;
const MAX_GROWTH = 200;
const MAX_PATH_LENGTH = 1024;
/** What an entry counts as besides its content, so that empty files are limited too. */
const ENTRY_BYTES = 1024;

/** How much one file may unpack to. */
export class Allowance {
  readonly #limit: number;
  #spent = 0;
  #inflated = 0;

  constructor(packedBytes: number) {
    this.#limit = FREE_BYTES + MAX_GROWTH * packedBytes;
  }

  /** Called with an entry's stated size, before any of it is unpacked. */
  spend(bytes: number): void {
    this.#spent += ENTRY_BYTES + bytes;
    this.#check(this.#spent);
  }

  /** Called with all that a tar stream holds, which may be more than its entries. */
  inflate(bytes: number): void {
    this.#inflated += bytes;
    this.#check(this.#inflated);
  }

  #check(bytes: number): void {
    if (bytes > this.#limit)
      throw new UsageError(`it unpacks to more than the limit of 256 MiB plus ${MAX_GROWTH} times its own size`);
  }
}

/**
 * Writes an untrusted archive's entries in a folder, and nowhere else. No path may leave the folder, and links are
 * made last, in folders that are there by then, so nothing is ever written or read through one.
 */
export class Extraction {
  readonly allowance: Allowance;
  readonly #root: string;
  readonly #folders = new Set<string>();
  readonly #links = new Map<string, string>();
  #open: number | undefined;

  constructor(root: string, allowance: Allowance) {
    this.#root = root;
    this.allowance = allowance;
    this.#makeFolder(root);
  }

  folder(name: string): void {
    this.#makeFolder(this.#pathOf(name));
  }

  /** Starts a file, which `write` fills. */
  file(name: string, size: number, mode: number): void {
    this.allowance.spend(size);
    this.#close();
    this.#open = openSync(this.#place(name), 'w', mode & 0o100 ? 0o755 : 0o644);
  }

  write(chunk: Uint8Array): void {
    if (this.#open !== undefined) writeFileSync(this.#open, chunk);
  }

  /** A hard link becomes a copy of the earlier entry. */
  copy(name: string, original: string): void {
    const source = this.#pathOf(original);
    this.allowance.spend(statSync(source).size);
    copyFileSync(source, this.#place(name), constants.COPYFILE_EXCL);
  }

  link(name: string, target: string): void {
    this.allowance.spend(target.length);
    this.#links.set(this.#place(name), target);
  }

  finish(): void {
    for (const [path, target] of this.#links) {
      if (this.#folders.has(path))
        throw new UsageError(`it has entries under the link ${posix.relative(this.#root, path)}`);
      symlinkSync(target, path);
    }
  }

  [Symbol.dispose](): void {
    this.#close();
  }

  #close(): void {
    if (this.#open !== undefined) closeSync(this.#open);
    this.#open = undefined;
  }

  #pathOf(name: string): string {
    if (name.length > MAX_PATH_LENGTH) throw new UsageError('a path is longer than the limit of 1,024 characters');
    if (name.startsWith('/') || name.split('/').includes('..'))
      throw new UsageError(`the path ${JSON.stringify(name)} leaves its folder`);
    return join(this.#root, name, '.');
  }

  #place(name: string): string {
    const path = this.#pathOf(name);
    this.#makeFolder(dirname(path));
    return path;
  }

  #makeFolder(path: string): void {
    if (this.#folders.has(path)) return;
    if (path.length > this.#root.length) this.#makeFolder(dirname(path));
    this.allowance.spend(0);
    mkdirSync(path, { recursive: true });
    this.#folders.add(path);
  }
}
