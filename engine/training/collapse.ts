import type { CollapseSettings } from '../../schemas/stages/rl.ts';
import { mean, median, range } from '../collections.ts';
import { average, column, type StepMetrics } from './history.ts';

export interface Collapse {
  step: number;
  /** The last step before the window in which it showed. */
  healthy_step: number;
  reason: string;
}

/** A fall must be this many standard errors: the best of hundreds of windows is about 3 above the rest by luck alone. */
const STANDARD_ERRORS = 5;
/** Below this many nats, entropy is too small for its ratios to say that the policy has lost its way. */
const HIGH_ENTROPY = 1;
/** Each pair of kernels has a mismatch of its own, so only a rise over the usual one counts. */
const MISMATCH_FACTOR = 3;

/** Judges the last window of steps against the steps before it. */
export function findCollapse(history: StepMetrics[], settings: CollapseSettings): Collapse | undefined {
  const { action, window } = settings;
  if (action === 'ignore' || history.length < 2 * window) return undefined;
  const [earlier, recent] = [history.slice(0, -window), history.slice(-window)];
  const reason = rewardFell(earlier, recent, settings) ?? driftRose(earlier, recent, settings);
  return reason ? { step: history.length, healthy_step: earlier.length, reason } : undefined;
}

function rewardFell(earlier: StepMetrics[], recent: StepMetrics[], settings: CollapseSettings): string | undefined {
  const { window, reward_drop, entropy_factor } = settings;
  const reward = (steps: StepMetrics[]) => average(steps, 'mean_shaped_reward');
  const best = range(earlier.length - window + 1)
    .map((start) => earlier.slice(start, start + window))
    .reduce((most, steps) => (reward(steps) > reward(most) ? steps : most));
  const fall = reward(best) - reward(recent);
  const noise = Math.sqrt(mean([...squaredJumps(earlier), ...squaredJumps(recent)]) / 2);
  if (fall <= STANDARD_ERRORS * noise * Math.sqrt(2 / window)) return undefined;

  const fell = change('reward fell', reward(best), reward(recent));
  const tolerated = reward_drop * Math.abs(reward(best));
  if (fall >= tolerated) return fell;
  // Entropy also falls as a policy masters its tasks, so all that it does is halve the fall that is tolerated.
  const [was, is] = [average(best, 'entropy'), average(recent, 'entropy')];
  return is * entropy_factor < was && fall >= tolerated / 2 ? `${fell}, and ${change('entropy', was, is)}` : undefined;
}

function driftRose(earlier: StepMetrics[], recent: StepMetrics[], settings: CollapseSettings): string | undefined {
  const rose = (name: string, factor: number, floor: number) => {
    const [was, is] = [median(column(earlier, name)), median(column(recent, name))];
    return is > floor && is > factor * was ? change(`${name} rose`, was, is) : undefined;
  };
  return (
    rose('entropy', settings.entropy_factor, HIGH_ENTROPY) ??
    rose('logprob_diff_mean', MISMATCH_FACTOR, settings.mismatch)
  );
}

/** Differences between neighbours show a step's noise, whatever the trend. */
function squaredJumps(steps: StepMetrics[]): number[] {
  const rewards = column(steps, 'mean_shaped_reward');
  return rewards.slice(1).map((reward, index) => (reward - (rewards[index] as number)) ** 2);
}

const change = (what: string, was: number, is: number) => `${what} from ${was.toPrecision(2)} to ${is.toPrecision(2)}`;
