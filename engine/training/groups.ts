import type { Lost } from '../agent/outcome.ts';
import { allFinished } from '../async.ts';
import { once, range } from '../collections.ts';
import { Random, seedOf } from '../random.ts';
import { isUniform } from './advantages.ts';
import type { FinishedRollouts, Rollout } from './finished-rollouts.ts';
import type { Stamp } from './group-queue.ts';
import type { Playground } from './playground.ts';
import { groupRewards, type Reward, shapedReward } from './rewards.ts';
import type { Draw } from './task-order.ts';

export interface GroupSettings {
  group_size: number;
  screen_size?: number;
  shuffle_rewards: boolean;
  seed: number;
}

export interface RolloutGround extends Playground {
  finished: FinishedRollouts;
  reward: Reward;
}

export interface Group {
  index: number;
  task: string;
  rollouts: Rollout[];
  /** What each rollout is trained toward. */
  rewards: number[];
  lost: Lost[];
}

/** Each episode takes and frees a sandbox of its own, so none waits for the group's slowest. */
export async function playGroup(
  draw: Draw,
  settings: GroupSettings,
  ground: RolloutGround,
  stamp: Stamp,
): Promise<Group> {
  const { group_size, screen_size = group_size, shuffle_rewards, seed } = settings;
  const { work, finished, reward } = ground;
  const task = await ground.loadTask(draw.task);
  const { name } = task;

  const rollOut = async (member: number): Promise<Rollout | Lost> => {
    const place = { group: draw.index, member };
    const earlier = await finished.find(place);
    if (earlier) return { ...earlier, first_step: stamp(earlier.first_step) };

    const firstStep = once(() => stamp());
    const played = await ground.play(task, seedOf(seed, draw.index, member), work.signal, firstStep);
    if ('kind' in played) return played;
    const { sequences, ...rest } = played;
    const rollout = { ...rest, ...place, first_step: firstStep() };
    await finished.add(rollout, sequences);
    return rollout;
  };

  const rollouts: Rollout[] = [];
  const lost: Lost[] = [];
  const shaped: (number | undefined)[] = [];
  const add = async (members: number[]) => {
    const results = await allFinished(members.map(rollOut));
    const played = results.filter((result) => 'episode' in result);
    const about = { name, instruction: task.steps[0].instruction };
    rollouts.push(...played);
    lost.push(...results.filter((result) => 'kind' in result));
    shaped.push(...(await allFinished(played.map((rollout) => shapedReward(rollout, about, reward)))));
  };

  const members = range(group_size);
  await add(members.slice(0, screen_size));
  if (!isUniform(groupRewards(shaped))) await add(members.slice(screen_size));
  const earned = groupRewards(shaped);
  const rewards = shuffle_rewards ? new Random(seed, draw.index, 'rewards').shuffled(earned) : earned;
  return { index: draw.index, task: name, rollouts, rewards, lost };
}
