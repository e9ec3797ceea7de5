import { mean, sum } from '../collections.ts';

/**
 * The standard error of the mean of all values, when those in a cluster may be correlated, as a task's attempts are.
 * With clusters of one size it is the usual standard error of their means. Null below two clusters.
 */
export function clusteredStandardError(clusters: readonly number[][]): number | null {
  const count = clusters.filter(({ length }) => length > 0).length;
  if (count < 2) return null;
  const values = clusters.flat();
  const centre = mean(values);
  const squares = clusters.map((cluster) => (sum(cluster) - centre * cluster.length) ** 2);
  return Math.sqrt((sum(squares) * count) / (count - 1)) / values.length;
}

/** The mass of Student's t within ±√df · tan(angle). For a whole `df` it is a finite series. */
function centralMass(angle: number, df: number): number {
  const cosine = Math.cos(angle);
  let term = df % 2 === 0 ? 1 : cosine;
  let series = 0;
  for (let power = df % 2; power <= df - 2; power += 2) {
    series += term;
    term *= (cosine * cosine * (power + 1)) / (power + 2);
  }
  return df % 2 === 0 ? Math.sin(angle) * series : ((angle + Math.sin(angle) * series) * 2) / Math.PI;
}

/** How many standard errors a 95% interval reaches to each side. */
export function t95(df: number): number {
  let [low, high] = [0, Math.PI / 2];
  while (high - low > 1e-14) {
    const middle = (low + high) / 2;
    if (centralMass(middle, df) < 0.95) low = middle;
    else high = middle;
  }
  return Math.sqrt(df) * Math.tan(low);
}

/** Around a mean over `tasks` tasks. Null where it has no standard error. */
export function interval95(centre: number | null, error: number | null, tasks: number): [number, number] | null {
  if (centre === null || error === null) return null;
  const reach = error * t95(tasks - 1);
  return [centre - reach, centre + reach];
}
