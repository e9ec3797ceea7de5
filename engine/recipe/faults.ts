import { closest, distance } from 'fastest-levenshtein';
import { UsageError } from '../errors.ts';

export type KeyPath = readonly string[];

const MAX_SHOWN = 100;

const shortened = (all: readonly string[]) =>
  all.length > MAX_SHOWN ? [...all.slice(0, MAX_SHOWN), `… and ${all.length - MAX_SHOWN} more`] : all;

/** Several faults, each a line that says where it is. */
export class Faults extends UsageError {
  readonly lines: string[];

  constructor(lines: string[]) {
    const unique = [...new Set(lines)];
    super(shortened(unique).join('\n'));
    this.lines = unique;
  }
}

export const faultLine = (place: string, path: KeyPath, message: string): string =>
  [place, path.join('.'), message].filter(Boolean).join(': ');

/** The nearest name if one is near, and a list of them otherwise. */
export function suggest(given: string, accepted: readonly string[]): string {
  if (accepted.length === 0) return 'there are none';
  const nearest = closest(given, accepted);
  const isNear = distance(given.toLowerCase(), nearest.toLowerCase()) <= Math.max(2, given.length / 3);
  return isNear ? `did you mean "${nearest}"?` : `accepted: ${shortened(accepted).join(', ')}`;
}

const FENCE = [/^```/m, 'has a Markdown code fence; keep only what is inside it'] as const;
const HIDDEN_CAUSES = {
  YAML: [FENCE, [/^ *\t|:\u00a0|^ *\u00a0/m, 'has a tab or a no-break space where YAML needs plain spaces']],
  TOML: [FENCE, [/^[^#"'\n]*\u00a0/m, 'has a no-break space where TOML needs a plain one']],
} as const;

/** For text that does not parse: what pasting brings along and a parser does not name, as `line: cause`. */
export function hiddenCause(text: string, format: keyof typeof HIDDEN_CAUSES): string | undefined {
  for (const [pattern, cause] of HIDDEN_CAUSES[format]) {
    const found = pattern.exec(text);
    if (found) return `${text.slice(0, found.index).split('\n').length}: ${cause}`;
  }
  return undefined;
}
