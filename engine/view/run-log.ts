import { readdir } from 'node:fs/promises';
import { basename } from 'node:path';
import pLimit from 'p-limit';
import { ignoring, UsageError } from '../errors.ts';
import type { LoggedEvent } from '../runs/events.ts';
import { RunWatcher } from '../runs/status.ts';
import type { Ref } from '../store/store.ts';
import type { StepMetrics } from '../training/history.ts';
import type { ConfinedStore } from './confinement.ts';

const MAX_NOTES = 20;

/** What a stage's events say, apart from its progress. */
export class StageLog {
  /** Of its result. */
  ref?: Ref;
  readonly notes = new Set<string>();
  /** The task of each episode that it has played, by the episode's key. */
  readonly episodes = new Map<string, string>();
  steps: StepMetrics[] = [];

  apply(event: LoggedEvent): void {
    if (event.event === 'end') this.ref = event.ref;
    if (event.event === 'item' && event.item?.startsWith('episodes/'))
      this.episodes.set(basename(event.item), event.task ?? '');
    if (event.event === 'step') {
      // A resume or a rollback logs the step that it goes on from, with no metrics.
      this.steps = this.steps.filter(({ step }) => step <= event.step);
      if (Object.keys(event.metrics).length > 0) this.steps.push({ ...event.metrics, step: event.step });
    }
    if ('detail' in event && event.detail && event.event !== 'hold' && this.notes.size < MAX_NOTES)
      this.notes.add(event.detail);
  }
}

/** Follows the events of one run, for any number of pages at once. */
export class RunLog {
  readonly #store: ConfinedStore;
  readonly #folder: Ref;
  readonly #stages = new Map<string, StageLog>();
  readonly #inTurn = pLimit(1);
  #watcher?: RunWatcher;

  constructor(store: ConfinedStore, folder: Ref) {
    this.#store = store;
    this.#folder = folder;
  }

  of(stage: string): StageLog {
    const log = this.#stages.get(stage) ?? new StageLog();
    this.#stages.set(stage, log);
    return log;
  }

  read(): Promise<RunWatcher> {
    return this.#inTurn(async () => {
      const [store, folder] = [this.#store, this.#folder];
      await Promise.all([folder, `${folder}/../spending`].map((ref) => this.#refuseLinks(ref)));
      this.#watcher ??= await RunWatcher.open(store, { store_id: (await store.id()) ?? '', folder });
      for (const event of await this.#watcher.read()) this.of(event.stage).apply(event);
      return this.#watcher;
    });
  }

  /** The watcher opens the files of these folders by itself. */
  async #refuseLinks(ref: Ref): Promise<void> {
    const entries = await readdir(this.#store.path(ref), { withFileTypes: true }).catch(ignoring('ENOENT'));
    const link = entries?.find((entry) => entry.isSymbolicLink());
    if (link) throw new UsageError(`${link.name} in ${this.#folder} is a link, and no run writes one. Remove it.`);
  }
}
