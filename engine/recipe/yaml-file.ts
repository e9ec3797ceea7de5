import { readdir, readFile, stat } from 'node:fs/promises';
import { homedir } from 'node:os';
import { dirname, relative, resolve } from 'node:path';
import { LRUCache } from 'lru-cache';
import { type Document, isAlias, isMap, isNode, isScalar, isSeq, LineCounter, parseDocument } from 'yaml';
import { isRecord } from '../collections.ts';
import { ignoring, messageOf, UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import { decodeText } from '../text.ts';
import { Faults, hiddenCause, type KeyPath, suggest } from './faults.ts';

const MAX_BYTES = 2 * 1024 * 1024;
const MAX_DEPTH = 32;

// Stages often read the same prompts and templates.
const parsed = new LRUCache<string, { document: Document; lineCounter: LineCounter }>({
  max: 64,
  maxSize: MAX_BYTES,
  sizeCalculation: (_, text) => text.length + 1,
  memoMethod(text: string) {
    const lineCounter = new LineCounter();
    return { lineCounter, document: parseDocument(text, { lineCounter, merge: true, prettyErrors: false }) };
  },
});

/** Data, and where each part of it was written. */
export interface Source {
  data: Record<string, unknown>;
  /** What its relative paths start from. */
  folder: string;
  /** `file:line` of a key, or of the nearest thing around it. */
  locate(path: KeyPath): string;
}

export const resolvePath = (folder: string, path: string): string => resolve(folder, path.replace(/^~(?=\/)/, homedir));

export function displayPath(path: string): string {
  const short = relative('.', path);
  return short && !short.startsWith('..') ? short : path;
}

/** The YAML file at a path, or the one of that name that ships in `recipes/<shelf>`. */
export async function findYaml(reference: string, folder: string, shelf = ''): Promise<string> {
  const path = resolvePath(folder, reference);
  if ((await stat(path).catch(ignoring('ENOENT', 'ENOTDIR')))?.isFile()) return path;
  const files = await readdir(packagePath('recipes', shelf), { recursive: true });
  const shipped = files.filter((file) => file.endsWith('.yaml')).map((file) => file.slice(0, -'.yaml'.length));
  if (shipped.includes(reference)) return packagePath('recipes', shelf, `${reference}.yaml`);
  const neighbours = shipped.filter((name) => dirname(name) === dirname(reference));
  const hint =
    /^[\w/-]+$/.test(reference) && neighbours.length > 0
      ? `, nor a shipped one; ${suggest(reference, neighbours)}`
      : '';
  throw new UsageError(`${displayPath(path)} is not a file${hint}`);
}

export async function readYaml(path: string): Promise<Source> {
  const file = displayPath(path);
  if ((await stat(path)).size > MAX_BYTES) throw new Faults([`${file}: is larger than the limit of 2 MiB`]);
  const text = decodeText(await readFile(path), file).replaceAll('\r', '\n');
  const { document, lineCounter } = parsed.memo(text);
  const place = (offset: number) => `${file}:${lineCounter.linePos(offset).line}`;
  const problems = [...document.errors, ...document.warnings].map(({ pos, message }) => `${place(pos[0])}: ${message}`);
  if (problems.length > 0) {
    const hidden = hiddenCause(text, 'YAML');
    // That is a guess, since a script may hold a tab, so the parser is heard too.
    throw new Faults(hidden ? [`${file}:${hidden}`, ...problems.slice(0, 1)] : problems);
  }
  return { data: toData(document, file), folder: dirname(path), locate: (keys) => place(offsetOf(document, keys)) };
}

function toData(document: Document, file: string): Source['data'] {
  try {
    const data: unknown = document.toJS({ maxAliasCount: 1000 });
    if (!isRecord(data)) throw new Error('expected a map of keys and values');
    checkDepth(data, 0);
    return data;
  } catch (error) {
    throw new Faults([`${file}: ${messageOf(error)}`]);
  }
}

/** Also stops an anchor that contains itself. */
function checkDepth(value: unknown, depth: number): void {
  if (typeof value !== 'object' || value === null) return;
  if (depth > MAX_DEPTH) throw new Error(`is nested deeper than the limit of ${MAX_DEPTH} levels`);
  for (const child of Object.values(value)) checkDepth(child, depth + 1);
}

function offsetOf(document: Document, path: KeyPath): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const key of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.find((item) => isScalar(item.key) && String(item.key.value) === key)
      : undefined;
    node = isSeq(node) ? node.items[Number(key)] : pair?.value;
    const anchor = pair?.key ?? node;
    if (!isNode(anchor)) break;
    offset = anchor.range?.[0] ?? offset;
  }
  return offset;
}
