import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type Lost, scoreOf } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit, sharedSignal } from '../async.ts';
import { mean } from '../collections.ts';
import { Outage } from '../errors.ts';
import { writeJsonLines } from '../json-lines.ts';
import type { TrainingSequence } from '../serving/protocol.ts';
import { readJson, writeJson } from '../store/store.ts';
import type { TaskRef } from '../tasks/task.ts';
import { type Baseline, groupAdvantages, isUniform } from './advantages.ts';
import { FinishedRollouts } from './finished-rollouts.ts';
import { type GroupLimits, GroupQueue, type Stamp, type Taken } from './group-queue.ts';
import { type Group, type GroupSettings, playGroup, type RolloutGround } from './groups.ts';
import { TaskOrder } from './task-order.ts';
import type { Timeline } from './timeline.ts';
import type { Batch, BatchSource } from './training.ts';

export interface RolloutSettings extends GroupLimits, GroupSettings {
  baseline: Baseline;
  uniform_groups: 'replace' | 'keep';
  rest_epochs: number;
  tasks: TaskRef[];
}

/** A step's step.json. Its batch.jsonl and episodes.jsonl lie beside it. */
interface StepRecord {
  sequences: number;
  metrics: Record<string, number>;
  groups: (Omit<Group, 'rollouts'> & Omit<Taken<Group>, 'group'>)[];
}

/** This many groups in a row with every episode lost are an outage, and no more steps are spent on it. */
const LOST_GROUPS_IN_A_ROW = 8;

/** RL batches. Each is stored before it is trained on, so a resumed run trains on the same ones. */
export class Rollouts implements BatchSource {
  readonly steps: number;
  readonly #settings: RolloutSettings;
  readonly #ground: RolloutGround;
  readonly #timeline: Timeline;
  readonly #order: TaskOrder;
  readonly #queue: GroupQueue<Group>;
  readonly #ending = new AbortController();
  #settledSteps = 0;

  private constructor(settings: RolloutSettings, ground: RolloutGround, timeline: Timeline, order: TaskOrder) {
    this.steps = settings.steps;
    this.#settings = settings;
    this.#ground = {
      ...ground,
      work: { ...ground.work, signal: sharedSignal(ground.work.signal, this.#ending.signal) },
    };
    this.#timeline = timeline;
    this.#order = order;
    this.#queue = new GroupQueue(
      settings,
      (stamp) => this.#nextGroup(stamp),
      ({ rewards }) => settings.uniform_groups === 'keep' || !isUniform(rewards),
    );
  }

  static async resume(
    settings: RolloutSettings,
    ground: Omit<RolloutGround, 'finished'>,
    timeline: Timeline,
  ): Promise<Rollouts> {
    const order = new TaskOrder(settings.tasks, settings.seed);
    // After a rollback, the same tasks in the same order would be likely to collapse the same way.
    for (const folder of [...timeline.folders('step').values(), ...timeline.abandoned('step')])
      spend(order, await readJson(join(folder, 'step.json')), settings);
    const finished = await FinishedRollouts.open(timeline, (group) => order.isSpent(group));
    return new Rollouts(settings, { ...ground, finished }, timeline, order);
  }

  async batch(step: number): Promise<Batch> {
    const folder = this.#timeline.folders('step').get(step) ?? (await this.#collect(step));
    const { sequences, metrics } = await readJson<StepRecord>(join(folder, 'step.json'));
    return { file: join(folder, 'batch.jsonl'), lines: sequences, metrics };
  }

  /** Token ids are most of a step's size, and are needed only to train on it again. */
  async settled(step: number): Promise<void> {
    while (this.#settledSteps < step) {
      const folder = this.#timeline.folders('step').get(++this.#settledSteps);
      if (folder) await rm(join(folder, 'batch.jsonl'), { force: true });
    }
  }

  async discard(step: number): Promise<void> {
    await this[Symbol.asyncDispose]();
    await FinishedRollouts.open(this.#timeline, () => true);
    await this.#timeline.removeFrom('step', step);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#ending.abort();
    await this.#queue.idle();
  }

  async #collect(step: number): Promise<string> {
    const taken = await this.#queue.take(step);
    const groups = taken.map(({ group: { rollouts: _, ...group }, ...verdict }) => ({ ...group, ...verdict }));
    const folder = await this.#timeline.add('step', step, async (draft) => {
      const sequences = await writeJsonLines(join(draft, 'batch.jsonl'), this.#sequences(taken));
      await writeJsonLines(join(draft, 'episodes.jsonl'), episodeLines(taken));
      await writeJson(join(draft, 'step.json'), { sequences, metrics: metricsOf(taken), groups } satisfies StepRecord);
    });
    spend(this.#order, { groups }, this.#settings);
    const rollouts = taken.flatMap(({ group }) => group.rollouts);
    await mapLimit(rollouts, FILES_AT_ONCE, (rollout) => this.#ground.finished.remove(rollout));
    return folder;
  }

  async *#sequences(taken: Taken<Group>[]): AsyncGenerator<TrainingSequence> {
    for (const { group } of taken.filter(({ verdict }) => verdict === 'used')) {
      const advantages = groupAdvantages(group.rewards, this.#settings.baseline);
      for (const [member, rollout] of group.rollouts.entries())
        for (const sequence of await this.#ground.finished.sequences(rollout))
          if (sequence.mask.includes(1)) yield { ...sequence, advantage: advantages[member] };
    }
  }

  /**
   * A group that lost every episode is replaced, and its losses are counted with the replacement. Only its own
   * replacements make a row: broken tasks fail so much sooner than others end that they would make one together.
   */
  async #nextGroup(stamp: Stamp): Promise<Group> {
    const lost: Lost[] = [];
    for (let inARow = 1; ; inARow++) {
      const group = await playGroup(this.#order.next(), this.#settings, this.#ground, stamp);
      lost.push(...group.lost);
      if (group.rollouts.length > 0) return { ...group, lost };
      const detail = `${group.task}: ${group.lost[0]?.detail}`;
      if (inARow === LOST_GROUPS_IN_A_ROW)
        throw new Outage(group.lost[0]?.cause ?? 'sandbox', `Every rollout is being lost. ${detail}`);
      this.#ground.work.emit({ event: 'lost', detail });
    }
  }
}

function spend(order: TaskOrder, { groups }: Pick<StepRecord, 'groups'>, { rest_epochs }: RolloutSettings): void {
  // One episode that outlived the others of its group says nothing of its task.
  for (const { index, task, verdict, rewards } of groups)
    order.spend(index, task, verdict === 'uniform' && rewards.length > 1 ? rest_epochs : 0);
}

function metricsOf(taken: Taken<Group>[]): Record<string, number> {
  const having = (wanted: Taken<Group>['verdict']) => taken.filter(({ verdict }) => verdict === wanted);
  const groups = taken.map(({ group }) => group);
  const episodes = groups.flatMap(({ rollouts }) => rollouts.map(({ episode }) => episode));
  return {
    // Over every group looked at: the used ones alone would hide the tasks that are always or never solved.
    mean_reward: mean(episodes.map(({ outcome }) => scoreOf(outcome))),
    mean_shaped_reward: mean(groups.flatMap(({ rewards }) => rewards)),
    mean_turns: mean(episodes.map(({ steps }) => steps)),
    episodes: episodes.length,
    unsubmitted: episodes.filter(({ stop }) => stop !== 'submitted').length,
    ungraded: episodes.filter(({ outcome }) => outcome.kind === 'ungraded').length,
    lost: groups.flatMap(({ lost }) => lost).length,
    groups: having('used').length,
    uniform_groups: having('uniform').length,
    stale_groups: having('stale').length,
    max_staleness: Math.max(0, ...having('used').map(({ staleness }) => staleness)),
  };
}

const episodeLines = (taken: Taken<Group>[]) =>
  taken.flatMap(({ group: { task, rollouts, rewards } }) =>
    rollouts.map(({ episode, transcript, ...place }, index) => {
      return { ...place, task, shaped_reward: rewards[index], ...episode, ...transcript };
    }),
  );
