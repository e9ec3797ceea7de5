import { join } from 'node:path';
import type { Played } from '../agent/episode.ts';
import type { TokenSequence } from '../models/model.ts';
import { readJson, writeJson } from '../store/store.ts';
import type { Timeline } from './timeline.ts';

/** An RL episode. Its tokens are most of its size, so they stay on disk until a batch needs them. */
export interface Rollout extends Omit<Played, 'sequences'> {
  group: number;
  member: number;
  /** The step in which it began to sample. */
  first_step: number;
}

const ENTRY = /^rollout-(\d+)-\d+\.(\d+)$/;

/** The episodes that have ended and that no step has taken yet. A resumed run plays none of them again. */
export class FinishedRollouts {
  readonly #timeline: Timeline;
  readonly #inherited = new Set<string>();

  private constructor(timeline: Timeline) {
    this.#timeline = timeline;
  }

  /** Drops those of spent groups, and those sampled from weights that a rollback has abandoned. */
  static async open(timeline: Timeline, isSpent: (group: number) => boolean): Promise<FinishedRollouts> {
    const finished = new FinishedRollouts(timeline);
    for (const name of await timeline.workspace.list()) {
      const [, group, era] = ENTRY.exec(name) ?? [];
      if (!group) continue;
      if (Number(era) === timeline.rollbacks && !isSpent(Number(group))) finished.#inherited.add(name);
      else await timeline.workspace.remove(name);
    }
    return finished;
  }

  async find(place: Place): Promise<Rollout | undefined> {
    return this.#inherited.has(this.#name(place)) ? this.#read(place, 'rollout.json') : undefined;
  }

  add(rollout: Rollout, sequences: TokenSequence[]): Promise<void> {
    return this.#timeline.workspace.add(this.#name(rollout), (folder) =>
      Promise.all([
        writeJson(join(folder, 'rollout.json'), rollout),
        writeJson(join(folder, 'sequences.json'), sequences),
      ]),
    );
  }

  sequences(place: Place): Promise<TokenSequence[]> {
    return this.#read(place, 'sequences.json');
  }

  remove(place: Place): Promise<void> {
    return this.#timeline.workspace.remove(this.#name(place));
  }

  #read<T>(place: Place, file: string): Promise<T> {
    return readJson(this.#timeline.workspace.path(this.#name(place), file));
  }

  #name({ group, member }: Place): string {
    return `rollout-${group}-${member}.${this.#timeline.rollbacks}`;
  }
}

type Place = Pick<Rollout, 'group' | 'member'>;
