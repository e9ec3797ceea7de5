import { readdir, readFile } from 'node:fs/promises';
import { ignoring, UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import { suggest } from '../recipe/faults.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { decodeText } from '../text.ts';

/**
 * A Dockerfile, in pieces that each add to the one before. A task carries the whole of it, so it builds anywhere,
 * and the layer cache shares the pieces between tasks.
 */
export type Image = string[];

const FROM_SHIPPED = /^FROM[ \t]+tmax\/(\S+)[ \t]*\n+/im;
const FROM = /^(FROM[ \t]+)\S+/im;

/** Reads a Dockerfile by path or shipped name. `FROM tmax/NAME` stands for the instructions of a shipped one. */
export async function readImage(reference: string, folder: string): Promise<Image> {
  const path = resolvePath(folder, reference);
  const bytes = await readFile(path).catch(ignoring('ENOENT', 'EISDIR'));
  if (!bytes) return readShipped(reference);
  const text = decodeText(bytes, displayPath(path));
  if (!FROM.test(text)) throw new UsageError(`${displayPath(path)} has no FROM line`);
  if (/^(COPY|ADD)\s(?!.*(--from=|https?:))/im.test(text))
    throw new UsageError(`${displayPath(path)} copies local files, but tasks carry only its text`);
  return withParents(text);
}

async function readShipped(name: string): Promise<Image> {
  // `base` is for templates, and has no Python.
  const shipped = (await readdir(packagePath('recipes', 'images'))).filter((other) => other !== 'base');
  if (!shipped.includes(name))
    throw new UsageError(`"${name}" is not a Dockerfile, nor a shipped image; ${suggest(name, shipped)}`);
  return withParents(await readFile(packagePath('recipes', 'images', name, 'Dockerfile'), 'utf8'));
}

async function withParents(text: string): Promise<Image> {
  const parent = FROM_SHIPPED.exec(text)?.[1];
  return [...(parent ? await readShipped(parent) : []), text.replace(FROM_SHIPPED, '').trim()];
}

export const rebased = ([first = '', ...rest]: Image, base?: string): Image => [
  base ? first.replace(FROM, `$1${base}`) : first,
  ...rest,
];

/** Sorted, so that tasks which need the same packages share a layer. */
export const withPackages = (image: Image, packages: string[]): Image =>
  packages.length > 0 ? [...image, `RUN apt-install ${[...new Set(packages)].sort().join(' ')}`] : image;

export const dockerfile = (image: Image): string => `${image.join('\n\n')}\n`;
