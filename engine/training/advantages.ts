import type { Critic } from '../../schemas/stages/rl.ts';
import { mean } from '../collections.ts';

/** `none` leaves the baseline to a critic. */
export type Baseline = 'centred' | 'standard' | 'none';

export const isUniform = (rewards: number[]): boolean => rewards.every((reward) => reward === rewards[0]);

export function groupAdvantages(rewards: number[], baseline: Baseline): number[] {
  if (baseline === 'none') return rewards;
  // The mean of equal rewards can be off by a rounding error, which `standard` would blow up.
  if (isUniform(rewards)) return rewards.map(() => 0);
  const middle = mean(rewards);
  const centred = rewards.map((reward) => reward - middle);
  if (baseline === 'centred') return centred;
  const spread = Math.sqrt(mean(centred.map((value) => value ** 2)));
  return centred.map((value) => value / (spread + 1e-8));
}

/** Generalised advantage estimation over an episode's sampled tokens, the last of which earns the reward. */
export function gae(reward: number, values: number[], { gamma, lambda }: Pick<Critic, 'gamma' | 'lambda'>): number[] {
  const advantages = new Array<number>(values.length);
  let [ahead, later] = [reward, 0];
  for (let token = values.length - 1; token >= 0; token--) {
    const value = values[token] as number;
    later = ahead - value + gamma * lambda * later;
    advantages[token] = later;
    ahead = gamma * value;
  }
  return advantages;
}
