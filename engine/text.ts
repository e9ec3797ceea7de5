import { Liquid, type Template } from 'liquidjs';
import { LRUCache } from 'lru-cache';
import { UsageError } from './errors.ts';

const utf8 = new TextDecoder('utf-8', { fatal: true });

/** Text as an editor saved it, less its byte-order mark and carriage returns. */
export function decodeText(bytes: Uint8Array, file: string): string {
  try {
    return utf8.decode(bytes).replaceAll('\r\n', '\n');
  } catch {
    throw new UsageError(`${file} is not UTF-8 text; save it as UTF-8`);
  }
}

/** One word of a shell command, whatever the text holds. A shell cannot carry NUL, so that is dropped. */
export const shellQuote = (text: string): string => `'${text.replaceAll('\0', '').replaceAll("'", "'\\''")}'`;

// An empty `templates` keeps `include` away from the file system. The host's locale would change a task, and is slow to find.
const liquid = new Liquid({
  strictVariables: true,
  strictFilters: true,
  templates: {},
  memoryLimit: 1e8,
  locale: 'en-US',
});
liquid.registerFilter('shell_quote', (value: unknown) => shellQuote(String(value)));

// Each draw of a task fills in the same few texts.
const parsedTemplates = new LRUCache<string, Template[]>({ max: 1024, memoMethod: (source) => liquid.parse(source) });

/** Compiles a Liquid template that fails on a missing variable. Values are inserted as they are, never expanded. */
export function template(source: string): (variables: object) => string {
  const parsed = parsedTemplates.memo(source);
  return (variables) => liquid.renderSync(parsed, variables);
}
