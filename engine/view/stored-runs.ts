import { stat } from 'node:fs/promises';
import { basename } from 'node:path';
import { LRUCache } from 'lru-cache';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { lookup, once } from '../collections.ts';
import { ignoring } from '../errors.ts';
import type { Experiment } from '../recipe/load.ts';
import type { RunResult } from '../runs/results.ts';
import { runNames, runsOf } from '../runs/run.ts';
import { settleStages } from '../runs/status.ts';
import type { Ref } from '../store/store.ts';
import { ConfinedStore } from './confinement.ts';
import { type Progress, type RunEntry, type Stage, unfinishedStatus } from './run.ts';
import { RunLog } from './run-log.ts';
import { type StoredResult, storedResults } from './stored-result.ts';
import { type Ending, StoredStage } from './stored-stage.ts';

class StoredRun {
  readonly #store: ConfinedStore;
  readonly #folder: Ref;
  readonly #resultAt: (ref: Ref) => StoredResult;
  readonly #log: RunLog;
  #result?: RunResult;

  constructor(store: ConfinedStore, folder: Ref, resultAt: (ref: Ref) => StoredResult) {
    this.#store = store;
    this.#folder = folder;
    this.#resultAt = resultAt;
    this.#log = new RunLog(store, folder);
  }

  async entry(is_latest: boolean): Promise<RunEntry> {
    const [, name = '', start = ''] = this.#folder.split('/');
    this.#result ??= await this.#store.find<RunResult>(this.#folder, 'result.json');
    const status = this.#result?.status ?? (!is_latest ? 'stopped' : unfinishedStatus(await this.#lastWritten()));
    return {
      id: `${name}/${start}`,
      started: new Date(start.replace(/^(\d{4})(\d\d)(\d\dT\d\d)(\d\d)([\d.]+Z).*/, '$1-$2-$3:$4:$5')),
      ...{ name, status, is_latest },
      stages: () => this.#stages(),
      progress: () => this.#progress(status),
    };
  }

  async #lastWritten(): Promise<number> {
    const names = await this.#store.list(this.#folder);
    const files = names.map((name) => stat(this.#store.path(this.#folder, name)).catch(ignoring('ENOENT')));
    return Math.max(0, ...(await Promise.all(files)).map((file) => file?.mtimeMs ?? 0));
  }

  readonly #recipe = once(async () => {
    const { stages } = await this.#store.read<Experiment>(this.#folder, 'recipe.json');
    return stages.map((stage) => {
      const log = () => this.#log.read().then(() => this.#log.of(stage.name));
      return { name: stage.name, stored: new StoredStage(this.#store, this.#folder, stage, log) };
    });
  });

  async #stages(): Promise<Stage[]> {
    if (!this.#result) await this.#log.read();
    return Promise.all((await this.#recipe()).map(async ({ name, stored }) => stored.at(await this.#ending(name))));
  }

  /** A finished run's result has its metrics, so its manifests and events, which may be large, stay unread. */
  async #ending(stage: string): Promise<Ending> {
    const ended = lookup(this.#result?.stages ?? {}, stage);
    if (ended) {
      const notes = [ended.error ?? [], ended.notes ?? []].flat();
      if (!ended.dir) return { notes };
      // The store may have been moved since.
      const ref = `stages/${basename(ended.dir)}`;
      return { ref, notes, metrics: ended.metrics, result: this.#resultAt(ref) };
    }
    const { ref, notes } = this.#log.of(stage);
    const result = ref ? this.#resultAt(ref) : undefined;
    return { ref, notes: [...notes], metrics: (await result?.manifest())?.metrics, result };
  }

  async #progress(status: RunEntry['status']): Promise<Progress> {
    const watcher = await this.#log.read();
    const progress = await watcher.status(status === 'running' ? Date.now() : watcher.lastHeard);
    const isOver = status !== 'running' && status !== 'silent';
    settleStages(progress, this.#result, isOver);
    return { ...progress, last_heard: isOver ? undefined : watcher.lastHeard };
  }
}

/** Lists a store's runs as they are now. It writes nothing, and asks no server. */
export function storedRuns(root: string): () => Promise<RunEntry[]> {
  const store = new ConfinedStore(root);
  const resultAt = storedResults(store);
  const runs = new LRUCache<Ref, StoredRun>({ max: 4096, memoMethod: (ref) => new StoredRun(store, ref, resultAt) });
  return async () => {
    const byName = await mapLimit(await runNames(store), FILES_AT_ONCE, (name) => runsOf(store, name));
    const folders = byName.flatMap((refs) => refs.map((ref, age) => ({ ref, age })));
    return mapLimit(folders, FILES_AT_ONCE, ({ ref, age }) => runs.memo(ref).entry(age === 0));
  };
}
