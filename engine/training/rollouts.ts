import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type EpisodeSpec, type Played, runEpisode } from '../agent/episode.ts';
import { type Lost, scoreOf } from '../agent/outcome.ts';
import { allFinished, sharedSignal } from '../async.ts';
import { mean, range } from '../collections.ts';
import { Random, seedOf } from '../random.ts';
import type { WorkContext } from '../stages/stage.ts';
import { readJson, type Store, writeJson } from '../store/store.ts';
import type { Workspace } from '../store/workspace.ts';
import { loadTask } from '../tasks/library.ts';
import type { Task, TaskRef } from '../tasks/task.ts';
import { type GroupLimits, GroupQueue, type Taken } from './group-queue.ts';
import { centredAdvantages, groupRewards, type Reward } from './rewards.ts';
import type { Batch, BatchSource } from './trainer.ts';

export interface RolloutSettings extends GroupLimits {
  group_size: number;
  seed: number;
  generation: number;
  tasks: TaskRef[];
}

interface Dependencies {
  store: Store;
  workspace: Workspace;
  work: WorkContext;
  setUp(task: Task, seed: number): EpisodeSpec;
  reward: Reward;
}

interface Group {
  /** Its place in the endless order of tasks. */
  index: number;
  task: string;
  played: Played[];
  lost: Lost[];
  rewards: number[];
  advantages?: number[];
}

/** This many groups in a row with every episode lost are an outage, and no more steps are spent on it. */
const LOST_GROUPS_IN_A_ROW = 8;

const entryOf = (step: number) => `step-${step}`;

/** RL batches. Each is stored before it is trained on, so a resumed run plays none of them again. */
export class Rollouts implements BatchSource {
  readonly steps: number;
  readonly #settings: RolloutSettings;
  readonly #dependencies: Dependencies;
  readonly #queue: GroupQueue<Group>;
  readonly #ending = new AbortController();
  readonly #signal: AbortSignal;
  /** Groups that an earlier writer's steps took. */
  readonly #spent = new Set<number>();
  #storedSteps = 0;
  #settledSteps = 0;
  #cursor = 0;
  #lostInARow = 0;

  private constructor(settings: RolloutSettings, dependencies: Dependencies) {
    this.steps = settings.steps;
    this.#settings = settings;
    this.#dependencies = dependencies;
    this.#signal = sharedSignal(dependencies.work.signal, this.#ending.signal);
    this.#queue = new GroupQueue(
      settings,
      () => this.#playGroup(),
      (group) => group.advantages !== undefined,
    );
  }

  static async resume(settings: RolloutSettings, dependencies: Dependencies): Promise<Rollouts> {
    const rollouts = new Rollouts(settings, dependencies);
    const { workspace } = dependencies;
    const entries = new Set(await workspace.list());
    while (entries.has(entryOf(rollouts.#storedSteps + 1))) {
      const path = workspace.path(entryOf(++rollouts.#storedSteps), 'groups.json');
      for (const { index } of await readJson<{ index: number }[]>(path)) rollouts.#spent.add(index);
    }
    return rollouts;
  }

  async batch(step: number): Promise<Batch> {
    const { workspace } = this.#dependencies;
    if (step <= this.#storedSteps) return readJson(workspace.path(entryOf(step), 'batch.json'));
    const taken = await this.#queue.take(step);
    const batch = toBatch(taken);
    const groups = taken.map(({ group: { index, task, rewards, lost }, staleness, verdict }) => ({
      index,
      task,
      verdict,
      staleness,
      rewards,
      lost,
    }));
    await workspace.add(entryOf(step), async (folder) => {
      await writeJson(join(folder, 'batch.json'), batch);
      await writeJson(join(folder, 'groups.json'), groups);
      await writeFile(join(folder, 'episodes.jsonl'), episodeLines(taken), { flush: true });
    });
    return batch;
  }

  /** Token ids are most of a step's size, and are needed only to train on it again. */
  async settled(step: number): Promise<void> {
    while (this.#settledSteps < step)
      await rm(this.#dependencies.workspace.path(entryOf(++this.#settledSteps), 'batch.json'), { force: true });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#ending.abort();
    await this.#queue.idle();
  }

  async #playGroup(): Promise<Group> {
    const { tasks, seed, generation, group_size } = this.#settings;
    const { store, work, setUp, reward } = this.#dependencies;
    while (this.#spent.has(this.#cursor)) this.#cursor++;
    const index = this.#cursor++;
    const order = new Random(seed, Math.floor(index / tasks.length)).shuffled(tasks);
    const task = { ...(await loadTask(store, order[index % tasks.length] as TaskRef)), generation };
    const results = await allFinished(
      range(group_size).map((member) =>
        runEpisode(setUp(task, seedOf(seed, index, member)), work.openSandbox, this.#signal),
      ),
    );
    const played = results.filter((result) => 'episode' in result);
    const lost = results.filter((result) => 'kind' in result);
    this.#lostInARow = played.length > 0 ? 0 : this.#lostInARow + 1;
    if (this.#lostInARow >= LOST_GROUPS_IN_A_ROW)
      throw new Error(`Every rollout is being lost. ${task.name}: ${lost[0]?.detail}`);
    if (played.length === 0) {
      work.emit({ event: 'lost', detail: `${task.name}: ${lost[0]?.detail}` });
      const replacement = await this.#playGroup();
      return { ...replacement, lost: [...lost, ...replacement.lost] };
    }
    const rewards = await groupRewards(played, { name: task.name, instruction: task.steps[0].instruction }, reward);
    const advantages = centredAdvantages(rewards);
    // A step may look at many groups that it cannot use, and their tokens would fill the heap.
    if (!advantages) for (const episode of played) episode.sequences = [];
    return { index, task: task.name, played, lost, rewards, advantages };
  }
}

function toBatch(taken: Taken<Group>[]): Batch {
  const used = taken.filter(({ verdict }) => verdict === 'used');
  const groups = taken.map(({ group }) => group);
  const outcomes = groups.flatMap(({ played }) => played.map(({ episode }) => episode.outcome));
  return {
    sequences: used.flatMap(({ group: { played, advantages } }) =>
      played.flatMap(({ sequences }, member) =>
        sequences.map((sequence) => ({ ...sequence, advantage: advantages?.[member] })),
      ),
    ),
    metrics: {
      // Over every group looked at: the used ones alone would hide the tasks that are always or never solved.
      mean_reward: mean(outcomes.map(scoreOf)),
      mean_shaped_reward: mean(groups.flatMap(({ rewards }) => rewards)),
      episodes: outcomes.length,
      ungraded: outcomes.filter(({ kind }) => kind === 'ungraded').length,
      lost: groups.flatMap(({ lost }) => lost).length,
      groups: used.length,
      uniform_groups: taken.filter(({ verdict }) => verdict === 'uniform').length,
      stale_groups: taken.filter(({ verdict }) => verdict === 'stale').length,
      max_staleness: Math.max(0, ...used.map(({ staleness }) => staleness)),
    },
  };
}

function* episodeLines(taken: Taken<Group>[]): Generator<string> {
  for (const { index, task, played, rewards } of taken.map(({ group }) => group)) {
    for (const [member, { episode, transcript }] of played.entries()) {
      yield `${JSON.stringify({ group: index, task, shaped_reward: rewards[member], ...episode, ...transcript })}\n`;
    }
  }
}
