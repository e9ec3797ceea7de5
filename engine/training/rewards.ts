import type { Episode, Transcript } from '../agent/outcome.ts';
import { FatalError, messageOf } from '../errors.ts';
import { importDefault, type UserModule } from '../recipe/user-module.ts';
import type { Rollout } from './finished-rollouts.ts';

export interface RewardInput extends Episode, Transcript {
  /** The verifier's reward. */
  reward: number;
  task: { name: string; instruction: string };
  /** The group's place in the order of tasks, and the episode's place in its group. */
  group: number;
  member: number;
}

/** Shapes the training reward of a graded episode. Scores never see it. */
export type Reward = (episode: RewardInput) => number | Promise<number>;

export async function loadReward(module: UserModule | undefined): Promise<Reward> {
  if (!module) return ({ reward }) => reward;
  const shape = await importDefault<Reward | undefined>(module, 'reward');
  if (typeof shape !== 'function') throw new FatalError('The default export of a reward module must be a function.');
  return async (episode) => {
    try {
      const reward = await shape(episode);
      if (!Number.isFinite(reward)) throw new Error(`it returned ${reward}, not a finite number`);
      return reward;
    } catch (error) {
      throw new FatalError(`The reward module failed on ${episode.task.name}: ${messageOf(error)}`);
    }
  };
}

/** Undefined for an episode that was not graded. */
export async function shapedReward(
  { episode, transcript, group, member }: Rollout,
  task: RewardInput['task'],
  shape: Reward,
): Promise<number | undefined> {
  const { outcome } = episode;
  if (outcome.kind === 'graded')
    return shape({ ...episode, ...transcript, reward: outcome.reward, task, group, member });
  return undefined;
}

/** An ungraded episode gets 0, or the group's lowest reward if shaping went below that: breaking things never pays. */
export function groupRewards(shaped: (number | undefined)[]): number[] {
  const floor = Math.min(0, ...shaped.map((reward) => reward ?? 0));
  return shaped.map((reward) => reward ?? floor);
}
