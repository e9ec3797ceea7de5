import { basename } from 'node:path';
import type { Episode, Transcript } from '../agent/outcome.ts';
import { once } from '../collections.ts';
import { ignoring } from '../errors.ts';
import { readJsonLines } from '../json-lines.ts';
import { exists, type Ref } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import { Timeline } from '../training/timeline.ts';
import type { ConfinedStore } from './confinement.ts';
import { type Episodes, indexedEpisodes, type ListedEpisode, type Part, scannedEpisodes } from './episodes.ts';
import { glanceAt } from './transcript.ts';

type Line = Episode & Transcript & { task: string };

/** The episodes in a training stage's workspace, less those that a rollback has hidden. */
export class TrainingEpisodes {
  readonly rollouts: Episodes;
  /** Known once the stage has ended. A longer run may go on past it in the same workspace. */
  lastStep = Number.POSITIVE_INFINITY;
  readonly #store: ConfinedStore;
  readonly #ref: Ref;
  readonly #validations = new Map<string, Episodes>();

  constructor(store: ConfinedStore, ref: Ref) {
    this.#store = store;
    this.#ref = ref;
    this.rollouts = scannedEpisodes(
      async () => (await this.parts('step')).reverse(),
      (part) => this.#read(part),
      (episode) => this.#transcript(episode),
    );
  }

  /** None if the workspace has been removed. */
  async parts(kind: 'step' | 'validation'): Promise<Required<Part>[]> {
    const workspace = await this.#workspace();
    if (!workspace) return [];
    const folders = [...(await Timeline.read(workspace)).folders(kind)];
    return folders.flatMap(([step, folder]) => (step <= this.lastStep ? [{ name: basename(folder), step }] : []));
  }

  validation(part: Part): Episodes {
    const episodes =
      this.#validations.get(part.name) ??
      indexedEpisodes(
        once(() => this.#read(part)),
        (episode) => this.#transcript(episode),
      );
    this.#validations.set(part.name, episodes);
    return episodes;
  }

  /** Looked up each time, since a stage that resumes renames it. */
  async #workspace(): Promise<Workspace | undefined> {
    const workspace = await Workspace.peek(this.#store, this.#ref).catch(ignoring('ENOENT'));
    // Its entries must be there, and be no link.
    return workspace && this.#store.locate(workspace.path()) === workspace.path() ? workspace : undefined;
  }

  async *#lines(part: string): AsyncGenerator<Line> {
    const workspace = await this.#workspace();
    const path = workspace && this.#store.locate(workspace.path(part, 'episodes.jsonl'));
    if (path && (await exists(path))) yield* readJsonLines<Line>(path);
  }

  async #read({ name, step }: Part): Promise<ListedEpisode[]> {
    const episodes: ListedEpisode[] = [];
    for await (const { task, outcome, stop, usage, messages } of this.#lines(name))
      episodes.push({ id: `${name}:${episodes.length}`, step, task, outcome, stop, usage, glance: glanceAt(messages) });
    return episodes;
  }

  async #transcript({ id }: ListedEpisode): Promise<Transcript | undefined> {
    const [part = '', place] = id.split(':');
    let at = 0;
    for await (const line of this.#lines(part)) if (at++ === Number(place)) return line;
    return undefined;
  }
}
