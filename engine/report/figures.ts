// How scores are written, in the terminal and on the page alike.
import { decimal } from '../format.ts';

export const fixed = (value: number | null | undefined) => value?.toFixed(3) ?? '-';

export const signed = (value: number | null | undefined) => `${value && value > 0 ? '+' : ''}${fixed(value)}`;

/** Commonest first. */
export const counts = (tally: Record<string, number>) =>
  Object.entries(tally)
    .sort(([, a], [, b]) => b - a)
    .map(([name, count]) => `${count} ${name}`)
    .join(', ');

export const dollars = (usd: number) => `$${usd < 1 ? decimal(usd) : usd.toFixed(2)}`;
