import { basename, join } from 'node:path';
import { LRUCache } from 'lru-cache';
import type { Transcript } from '../agent/outcome.ts';
import { once } from '../collections.ts';
import { ignoring } from '../errors.ts';
import { isScored, readStageResult } from '../report/stage-result.ts';
import type { Manifest } from '../stages/stage.ts';
import { type Ref, readJson } from '../store/store.ts';
import { mapTasks } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { TrainingRecord } from '../training/result.ts';
import type { ConfinedStore } from './confinement.ts';
import { type Episodes, indexedEpisodes } from './episodes.ts';
import type { Corpus } from './run.ts';

export const readTranscript = (store: ConfinedStore, dir: string): Promise<Transcript | undefined> =>
  readJson<Transcript>(store.locate(join(dir, 'transcript.json'))).catch((error) =>
    error instanceof SyntaxError ? undefined : ignoring('ENOENT')(error),
  );

/** A stage's folder. It never changes, so each part is read once, and only when a page needs it. */
export class StoredResult implements Corpus {
  readonly #store: ConfinedStore;
  readonly #ref: Ref;
  readonly #sets = new Map<string, Episodes>();

  constructor(store: ConfinedStore, ref: Ref) {
    this.#store = store;
    this.#ref = ref;
  }

  /** Undefined once `tmax gc` has removed it. */
  readonly manifest = once(() => this.#store.find<Manifest>(this.#ref, 'manifest.json'));

  readonly training = once(() => this.#store.find<TrainingRecord>(this.#ref, 'training.json'));

  readonly tasks = async () => (await this.manifest())?.tasks ?? [];

  readonly summaries = async (tasks: TaskRef[]) =>
    (await mapTasks(this.#store, tasks, (task) => task).catch(ignoring('ENOENT'))) ?? [];

  readonly axes = once(async () => {
    const entries = mapTasks(this.#store, await this.tasks(), ({ name, metadata }) => [name, metadata] as const);
    return new Map(await entries.catch(ignoring('ENOENT')));
  });

  readonly #cells = once(async () => {
    const manifest = await this.manifest();
    return manifest && isScored(manifest) ? (await readStageResult(this.#store.path(this.#ref), manifest)).cells : [];
  });

  /** Of one model on one suite. A `solve` stage names neither. */
  episodes(model?: string, suite?: string): Episodes {
    const list = async () => {
      const cell = (await this.#cells()).find((each) => !suite || (each.model === model && each.suite === suite));
      return (cell?.episodes ?? []).map((episode) => Object.assign(episode, { id: basename(episode.dir) }));
    };
    const key = JSON.stringify([model, suite]);
    const set = this.#sets.get(key) ?? indexedEpisodes(once(list), ({ dir }) => readTranscript(this.#store, dir));
    this.#sets.set(key, set);
    return set;
  }
}

/** Runs share most of their stages, and so what has been read of them. */
export function storedResults(store: ConfinedStore): (ref: Ref) => StoredResult {
  const results = new LRUCache<Ref, StoredResult>({ max: 256, memoMethod: (ref) => new StoredResult(store, ref) });
  return (ref) => results.memo(ref);
}
