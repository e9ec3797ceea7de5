import { type EpisodeSpec, runEpisode } from '../agent/episode.ts';
import type { Lost } from '../agent/outcome.ts';
import { allFinished } from '../async.ts';
import { range } from '../collections.ts';
import { Random, seedOf } from '../random.ts';
import type { WorkContext } from '../stages/stage.ts';
import type { Store } from '../store/store.ts';
import { loadTask } from '../tasks/library.ts';
import type { Task } from '../tasks/task.ts';
import { isUniform } from './advantages.ts';
import type { FinishedRollouts, Rollout } from './finished-rollouts.ts';
import type { Stamp } from './group-queue.ts';
import { groupRewards, type Reward } from './rewards.ts';
import type { Draw } from './task-order.ts';

export interface GroupSettings {
  group_size: number;
  screen_size?: number;
  shuffle_rewards: boolean;
  seed: number;
  generation: number;
}

export interface Playground {
  store: Store;
  work: WorkContext;
  finished: FinishedRollouts;
  setUp(task: Task, seed: number): EpisodeSpec;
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
export async function playGroup(draw: Draw, settings: GroupSettings, ground: Playground, stamp: Stamp): Promise<Group> {
  const { group_size, screen_size = group_size, shuffle_rewards, seed, generation } = settings;
  const { store, work, finished, setUp, reward } = ground;
  const task = { ...(await loadTask(store, draw.task)), generation };

  const play = async (member: number): Promise<Rollout | Lost> => {
    const place = { group: draw.index, member };
    const earlier = await finished.find(place);
    if (earlier) return { ...earlier, first_step: stamp(earlier.first_step) };

    const spec = setUp(task, seedOf(seed, draw.index, member));
    let first_step: number | undefined;
    const createAgent: EpisodeSpec['createAgent'] = (step) => {
      first_step ??= stamp();
      return spec.createAgent(step);
    };
    const played = await runEpisode({ ...spec, createAgent }, work.openSandbox, work.signal);
    if ('kind' in played) return played;
    const { sequences, ...rest } = played;
    const rollout = { ...rest, ...place, first_step: first_step ?? stamp() };
    await finished.add(rollout, sequences);
    return rollout;
  };
  const gather = async (results: (Rollout | Lost)[]): Promise<Group> => {
    const rollouts = results.filter((result) => 'episode' in result);
    const rewards = await groupRewards(rollouts, { name: task.name, instruction: task.steps[0].instruction }, reward);
    return {
      index: draw.index,
      task: task.name,
      rollouts,
      rewards: shuffle_rewards ? new Random(seed, draw.index, 'rewards').shuffled(rewards) : rewards,
      lost: results.filter((result) => 'kind' in result),
    };
  };

  const members = range(group_size);
  const screened = await allFinished(members.slice(0, screen_size).map(play));
  const group = await gather(screened);
  if (screen_size >= group_size || isUniform(group.rewards)) return group;
  return gather([...screened, ...(await allFinished(members.slice(screen_size).map(play)))]);
}
