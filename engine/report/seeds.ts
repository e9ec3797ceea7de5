import { groupBy, mean, sum } from '../collections.ts';
import { withoutSeed } from '../recipe/variant-name.ts';
import type { Metrics } from './metrics.ts';

/** How runs that differ only in their seed differ. Each `std` is a sample standard deviation, and null for one seed. */
export interface SeedSpread {
  variants: string[];
  mean_reward_std: number | null;
  pass_at_k_std: Record<string, number | null>;
}

export function standardDeviation(values: readonly number[]): number | null {
  const centre = mean(values);
  return values.length < 2 ? null : Math.sqrt(sum(values.map((value) => (value - centre) ** 2)) / (values.length - 1));
}

/** The variants that differ only in their seed, by the name that they share. */
export function seedGroups<T>(values: readonly T[], nameOf: (value: T) => string): Map<string, T[]> {
  const seeded = values.filter((value) => withoutSeed(nameOf(value)) !== nameOf(value));
  return groupBy(seeded, (value) => withoutSeed(nameOf(value)));
}

/** Each seed counts once. pass@k of the pooled episodes would instead be that of trying several models. */
export function overSeeds(
  runs: { model: string; metrics: Metrics }[],
): Pick<Metrics, 'mean_reward' | 'pass_at_k'> & { seeds: SeedSpread } {
  const rewards = runs.flatMap(({ metrics }) => metrics.mean_reward ?? []);
  const ks = [...new Set(runs.flatMap(({ metrics }) => Object.keys(metrics.pass_at_k)))];
  const byK = <T>(statistic: (rates: number[]) => T) =>
    Object.fromEntries(ks.map((k) => [k, statistic(runs.flatMap(({ metrics }) => metrics.pass_at_k[k] ?? []))]));
  return {
    mean_reward: rewards.length > 0 ? mean(rewards) : null,
    pass_at_k: byK(mean),
    seeds: {
      variants: runs.map(({ model }) => model),
      mean_reward_std: standardDeviation(rewards),
      pass_at_k_std: byK(standardDeviation),
    },
  };
}
