import { parseDocument } from 'yaml';
import type { Pairs } from '../../schemas/compose.ts';
import { isRecord, lookup, sum } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import type { Env } from './task.ts';

export function parseComposeYaml(text: string): Record<string, unknown> {
  try {
    const document = parseDocument(text, { merge: true });
    const [problem] = [...document.errors, ...document.warnings];
    if (problem) throw problem;
    // The copy unties anchors from their aliases, and fails on one that contains itself.
    const data: unknown = JSON.parse(JSON.stringify(document.toJS() ?? {}));
    if (!isRecord(data)) throw new Error('expected a map of keys and values');
    return data;
  } catch (error) {
    throw new UsageError(`docker-compose.yaml: ${messageOf(error).split(/:?\n/)[0]}`);
  }
}

const MAX_NESTING = 16;

/** Compose's `$NAME`, `${NAME}`, `${NAME:-default}`, `${NAME:+other}`, `${NAME:?error}` and `$$`. */
export function interpolate(text: string, variables: Env, whenRequired: (name: string) => string = () => ''): string {
  const token = /\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(\}|:?[-+?])|\$\{|\}|[^$}]+|\$/y;
  const read = (depth: number, isUsed: boolean): string => {
    let result = '';
    for (let match = token.exec(text); match && depth < MAX_NESTING; match = token.exec(text)) {
      const [piece, bare, braced, operator = '}'] = match;
      if (piece === '}' && depth > 0) return result;
      if (piece === '${') throw new UsageError('has a "${" that starts no variable; write "$${" for the text itself');
      const name = bare ?? braced;
      const value = name && lookup(variables, name);
      const isSet = operator.startsWith(':') ? Boolean(value) : value !== undefined;
      if (!name) result += piece === '$$' ? '$' : piece;
      else if (operator === '}') result += value ?? '';
      else {
        const takesWord = operator.endsWith('+') === isSet;
        const word = read(depth + 1, isUsed && takesWord);
        if (!takesWord) result += value ?? '';
        else result += operator.endsWith('?') && isUsed ? whenRequired(name) : word;
      }
    }
    if (depth > 0) throw new UsageError(`has a "\${" that is not closed, or is nested ${MAX_NESTING} deep`);
    return result;
  };
  return read(0, true);
}

/** Applies `change` to every text in `data`, but not to keys. */
export function mapTexts(data: unknown, change: (text: string) => string): unknown {
  if (typeof data === 'string') return change(data);
  if (Array.isArray(data)) return data.map((item) => mapTexts(item, change));
  if (!isRecord(data)) return data;
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, mapTexts(value, change)]));
}

/** A command written as one text is split into words, with quotes but with no shell. */
export function words(command: string | (string | number)[] | null | undefined): string[] | undefined {
  if (typeof command !== 'string') return command?.map(String);
  const found: string[] = [];
  let word: string | undefined;
  for (const [piece, single, double, escaped] of `${command} `.matchAll(
    /'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|\s+|[^\s'"\\]+|./gs,
  )) {
    if (piece === '"' || piece === "'") throw new UsageError('has a command with an unclosed quote');
    if (piece.trim()) word = (word ?? '') + (single ?? double?.replace(/\\(.)/gs, '$1') ?? escaped ?? piece);
    else if (word !== undefined) {
      found.push(word);
      word = undefined;
    }
  }
  return found;
}

/** A list of `NAME=value`, or a map. A name alone takes its value from `variables`, or is left out. */
export function pairs(given: Pairs = [], variables: Env = {}, separator = /=(.*)/s): Env {
  const entries = Array.isArray(given) ? given.map((item) => item.split(separator)) : Object.entries(given);
  return Object.fromEntries(
    entries.flatMap(([name, value]) => {
      const found = value ?? lookup(variables, String(name));
      return found === undefined ? [] : [[name, String(found)]];
    }),
  );
}

const UNIT_SECONDS: Record<string, number> = { us: 1e-6, ms: 1e-3, s: 1, m: 60, h: 3600 };

/** A duration such as `1m30s`. */
export function seconds(duration?: string): number | undefined {
  if (!duration) return undefined;
  if (!/^(\d+(\.\d+)?(us|ms|s|m|h))+$/.test(duration)) throw new UsageError(`"${duration}" is not a duration`);
  const parts = [...duration.matchAll(/([\d.]+)([a-z]+)/g)];
  return sum(parts.map(([, amount, unit = '']) => Number(amount) * (UNIT_SECONDS[unit] ?? 0)));
}

/** A number, or a size in bytes such as `1.5g`. Zero and nothing both mean that it is not set. */
export function quantity(given?: string | number): number | undefined {
  if (!given) return undefined;
  const [, amount, unit] = /^(\d*\.\d+|\d+) ?(?:([kmgt])i?)?b?$/.exec(String(given).toLowerCase()) ?? [];
  if (!amount) throw new UsageError(`"${given}" is not a number or a size`);
  return (unit ? Math.floor(Number(amount) * 1024 ** ' kmgt'.indexOf(unit)) : Number(amount)) || undefined;
}

/** Whether a command only keeps its container alive. */
export const isIdle = (argv: string[]): boolean =>
  /^((\/bin\/)?(ba)?sh -c )?(sleep infinity|tail -f \/dev\/null)$/.test(argv.join(' '));
