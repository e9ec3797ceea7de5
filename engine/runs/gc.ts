import { lstat, readdir, readFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { sum } from '../collections.ts';
import { FatalError, ignoring, UsageError } from '../errors.ts';
import type { Experiment } from '../recipe/load.ts';
import type { Ref, Store } from '../store/store.ts';
import { EventReader } from './events.ts';
import { runNames, runsOf } from './run.ts';
import { StageJob } from './stage-job.ts';

interface Kind {
  /** How many folders down its items are. */
  depth: number;
  /** The file in an item that names other items; empty if the item is that file. */
  names?: string;
  /** The kind that these are made for. While a kept run is making one, there is no telling whose they are. */
  made_for?: string;
}

/**
 * What can be freed, each kind before those that it names, so that a collection which is cut short breaks nothing.
 * Anything else stays, as it was paid for: replies and labels.
 */
const KINDS: Record<string, Kind> = {
  stages: { depth: 1, names: 'manifest.json' },
  generated: { depth: 2, names: '' },
  datasets: { depth: 2, names: '' },
  weights: { depth: 1, names: 'training.json' },
  training: { depth: 1, made_for: 'weights' },
  'open-instruct': { depth: 1 },
  demonstrations: { depth: 2, made_for: 'weights' },
  embeddings: { depth: 2 },
  episodes: { depth: 2 },
  tasks: { depth: 2 },
  packs: { depth: 1, made_for: 'datasets' },
};

export interface Retention {
  /** Runs to keep of each name, the newest first. One that has not reached all its stages is not counted. */
  keep: number;
  /** Names to keep no runs of. */
  forget: string[];
  /** Anything newer stays, as a run that is under way may not have named it yet. */
  min_age_ms: number;
}

export interface Garbage {
  kind: string;
  refs: Ref[];
  bytes: number;
}

/**
 * Finds what no kept run refers to, in the order in which to remove it. An item is referred to if its key
 * appears anywhere in a kept file, so a new field in a manifest cannot be overlooked.
 */
export async function findGarbage(store: Store, { keep, forget, min_age_ms }: Retention): Promise<Garbage[]> {
  const cutoff = Date.now() - min_age_ms;
  const isOld = async (ref: Ref) => ((await lstat(store.path(ref)).catch(ignoring('ENOENT')))?.mtimeMs ?? 0) <= cutoff;
  // Appending to a log does not change its folder's time.
  const isQuiet = async (folder: Ref) => {
    const refs = [folder, ...(await readdir(store.path(folder))).map((name) => `${folder}/${name}`)];
    return (await mapLimit(refs, FILES_AT_ONCE, isOld)).every(Boolean);
  };
  const marks = new Marks(store);
  const dropped: Ref[] = [];
  for (const name of await runNames(store)) {
    let counted = 0;
    for (const folder of await runsOf(store, name)) {
      if (forget.includes(name) || (counted >= keep && (await isQuiet(folder)))) dropped.push(folder);
      else if (await marks.addRun(folder)) counted++;
    }
  }

  const found = [{ kind: 'runs', refs: dropped }];
  for (const [kind, { depth, names }] of Object.entries(KINDS)) {
    const refs = await itemsOf(store, kind, depth);
    const goes = await mapLimit(refs, kind === 'stages' ? 1 : FILES_AT_ONCE, async (ref) => {
      if (!(await marks.holds(kind, ref)) && (await isOld(ref))) return true;
      if (names !== undefined) await marks.addFile(ref, names);
      return false;
    });
    found.push({ kind, refs: refs.filter((_, at) => goes[at]) });
  }
  return mapLimit(
    found.filter(({ refs }) => refs.length > 0),
    1,
    async (each) => ({
      ...each,
      bytes: sum(await mapLimit(each.refs, FILES_AT_ONCE, (ref) => sizeOf(store.path(ref)))),
    }),
  );
}

const keysIn = (text: string): string[] => text.match(/[0-9a-f]{32,}/g) ?? [];

/** The keys that kept runs lead to. */
class Marks {
  readonly #store: Store;
  readonly #keys = new Set<string>();
  /** The kinds of the items of unfinished stages. */
  readonly #unfinished = new Set<string | undefined>();

  constructor(store: Store) {
    this.#store = store;
  }

  async holds(kind: string, ref: Ref): Promise<boolean> {
    if (this.#unfinished.has(KINDS[kind]?.made_for)) return true;
    const text = kind === 'packs' ? await this.#read(ref, 'index.json') : basename(ref);
    return keysIn(text).some((key) => this.#keys.has(key));
  }

  async addFile(...ref: Ref[]): Promise<void> {
    this.#add(await this.#read(...ref));
  }

  /**
   * Its results, and the items that it would go on from. Returns whether that is all of them: what a stage will
   * reuse is not known until the stages before it have ended.
   */
  async addRun(folder: Ref): Promise<boolean> {
    await Promise.all([this.addFile(folder, 'recipe.json'), this.addFile(folder, 'result.json')]);
    const experiment = await this.#store.read<Experiment>(folder, 'recipe.json');
    const results = new Map<string, Ref>();
    for (const event of await new EventReader(this.#store.path(folder)).read()) {
      if (event.event === 'item') this.#add(event.item ?? '');
      if (event.event === 'end' && event.ref) results.set(event.stage, event.ref);
    }
    const isReached = (needs: string[]) => needs.every((need) => results.has(need));
    for (const { name, needs } of experiment.stages) {
      if (!isReached(needs)) continue;
      const inputs = Object.fromEntries([...results].filter(([need]) => needs.includes(need)));
      const items = await this.#itemsOf(experiment, name, inputs, results);
      for (const ref of [results.get(name) ?? '', ...items]) this.#add(ref);
      if (!results.has(name)) for (const ref of items) this.#unfinished.add(ref.slice(0, ref.indexOf('/')));
    }
    return experiment.stages.every(({ needs }) => isReached(needs));
  }

  async #itemsOf(experiment: Experiment, name: string, inputs: Record<string, Ref>, results: Map<string, Ref>) {
    try {
      const job = await StageJob.create(this.#store, experiment, name, inputs);
      const reused = results.has(name) ? undefined : await job.reused();
      if (reused) results.set(name, reused.ref);
      return job.work().flatMap(({ items }) => items);
    } catch (error) {
      // The stage failed in the same way when it ran, and so made nothing.
      if (error instanceof FatalError || error instanceof UsageError) return [];
      throw error;
    }
  }

  #add(text: string): void {
    // A match keeps its whole text alive, and a copy does not.
    for (const key of keysIn(text)) if (!this.#keys.has(key)) this.#keys.add(Buffer.from(key).toString());
  }

  async #read(...ref: Ref[]): Promise<string> {
    return (await readFile(this.#store.path(...ref), 'utf8').catch(ignoring('ENOENT'))) ?? '';
  }
}

async function itemsOf(store: Store, folder: Ref, depth: number): Promise<Ref[]> {
  const refs = (await store.list(folder)).map((name) => `${folder}/${name}`);
  if (depth === 1) return refs.filter((ref) => keysIn(basename(ref)).length > 0);
  return (await mapLimit(refs, FILES_AT_ONCE, (ref) => itemsOf(store, ref, depth - 1))).flat();
}

async function sizeOf(path: string): Promise<number> {
  const stats = await lstat(path);
  if (!stats.isDirectory()) return (stats.blocks * 512) / stats.nlink;
  return sum(await mapLimit(await readdir(path), 1, (name) => sizeOf(join(path, name))));
}
