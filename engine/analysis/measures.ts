import { sum } from '../collections.ts';

/** exp(entropy) / buckets: 1 where all buckets are equally full, and 1 / buckets where one holds everything. */
export function balance(counts: number[], buckets: number): number {
  const total = sum(counts);
  if (total === 0) return 0;
  const entropy = -sum(counts.map((count) => (count > 0 ? (count / total) * Math.log(count / total) : 0)));
  return Math.min(1, Math.exp(entropy) / buckets);
}

/** Hardest first. */
export const TIERS = ['frontier', 'advanced_plus', 'advanced', 'core', 'easy'] as const;
export type Tier = (typeof TIERS)[number];

/** TMax's rule, over one pass rate for each model. */
export function tierOf(rates: number[]): Tier | undefined {
  if (rates.length === 0) return undefined;
  if (Math.max(...rates) < 0.4) return 'frontier';
  const least = Math.min(...rates);
  return least < 0.4 ? 'advanced_plus' : least < 0.6 ? 'advanced' : least < 0.8 ? 'core' : 'easy';
}
