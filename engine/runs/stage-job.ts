import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { symlink, writeFile } from 'node:fs/promises';
import { join, relative } from 'node:path';
import type { Lost } from '../agent/outcome.ts';
import { checkHeldOut } from '../analysis/held-out.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { once, range, sum } from '../collections.ts';
import { keyOf } from '../hash.ts';
import type { Experiment, ResolvedStage } from '../recipe/load.ts';
import { stageKinds } from '../stages/kinds.ts';
import type { Job, Manifest, Work } from '../stages/stage.ts';
import { type Ref, type Store, writeJson } from '../store/store.ts';
import type { StageProduct } from './results.ts';

export const readManifest = (store: Store, ref: Ref): Promise<Manifest> => store.read(ref, 'manifest.json');

/** A stage whose inputs are known, and so its key. */
export class StageJob {
  /** Where the result is, once it is complete. */
  readonly ref: Ref;
  readonly work: () => Work[];
  readonly reuseNotes: string[];
  readonly #store: Store;
  readonly #stage: ResolvedStage;
  readonly #job: Job;
  readonly #maxLostShare: number;

  private constructor(store: Store, stage: ResolvedStage, job: Job, maxLostShare: number) {
    this.#maxLostShare = maxLostShare;
    this.#store = store;
    this.#stage = stage;
    this.#job = job;
    this.ref = `stages/${stage.uses}-${keyOf(job.identity)}`;
    this.work = once(() => job.work());
    this.reuseNotes = job.reuseCaveat ? [job.reuseCaveat] : [];
  }

  static async create(
    store: Store,
    experiment: Experiment,
    name: string,
    inputs: Record<string, Ref>,
  ): Promise<StageJob> {
    const stage = experiment.stages.find((candidate) => candidate.name === name);
    assert(stage, `The recipe has no stage ${name}.`);
    const manifests = new Map<string, Manifest>();
    for (const [need, ref] of Object.entries(inputs)) manifests.set(need, await readManifest(store, ref));
    const input = (need: string) => manifests.get(need) ?? assert.fail(`${name} ran before ${need}.`);
    checkHeldOut(stage, input);
    const { seed, generation, gpus, settings } = stage;
    const namedSteps = experiment.stages
      .flatMap(({ models }) => models)
      .flatMap((model) => (model.provider === 'stage' && model.stage === name ? (model.step ?? []) : []));
    const job = stageKinds[stage.uses].job(settings, {
      store,
      seed,
      generation,
      gpus,
      sandbox: experiment.sandbox,
      namedSteps,
      input,
      title: `${experiment.name}/${name}`,
    });
    // What an earlier stage lost may yet be made up, so no result that rests on it is final.
    const hasWholeInputs = [...manifests.values()].every(({ status }) => status === 'done');
    return new StageJob(store, stage, job, hasWholeInputs ? experiment.max_lost_share : 0);
  }

  /** Where a result with tolerated losses is. A run that tolerates another share does not find it. */
  get #toleratedRef(): Ref {
    return `${this.ref}-within-${this.#maxLostShare}`;
  }

  async reused(): Promise<StageProduct | undefined> {
    // First, so that later stages keep their input even if another run has since made up the losses.
    if (this.#maxLostShare > 0 && (await this.#store.has(this.#toleratedRef))) {
      const { losses = [] } = await readManifest(this.#store, this.#toleratedRef);
      return { status: 'done', ref: this.#toleratedRef, reused: true, notes: [...losses, ...this.reuseNotes] };
    }
    if (await this.#store.has(this.ref)) return { status: 'done', ref: this.ref, reused: true, notes: this.reuseNotes };
    return undefined;
  }

  size(): { unit: string; total: number } {
    if (this.#job.size) return this.#job.size;
    const work = this.work();
    return { unit: work[0]?.unit ?? '', total: sum(work.map(({ items }) => items.length)) };
  }

  /** Whether it is clear, with no list of its items, that the store has none of them. */
  async isUnbegun(): Promise<boolean> {
    return this.#job.size !== undefined && !(await this.#store.has(this.#job.size.folder));
  }

  /** Those of the indexes into a piece of work whose items are not in the store. */
  async missing({ items }: Work, indexes = range(items.length)): Promise<number[]> {
    const present = await this.#store.present(indexes.map((index) => items[index] as Ref));
    return indexes.filter((index) => !present.has(items[index] as Ref));
  }

  /** What is missing from each piece of work. */
  pending(): Promise<number[][]> {
    return mapLimit(this.work(), 1, (work) => this.missing(work));
  }

  async #tolerates(): Promise<boolean> {
    if (this.#maxLostShare === 0) return false;
    return (await this.pending()).flat().length / (this.size().total || 1) <= this.#maxLostShare;
  }

  /** An incomplete result gets a folder of its own, so that the next run goes back for what was lost. */
  async finish(lost: (item: Ref) => Promise<Lost>, reusedItems: boolean): Promise<StageProduct> {
    const store = this.#store;
    const { links = {}, files = {}, ...gathered } = await this.#job.finish(lost);
    const losses = gathered.losses ?? [];
    // What training reports is a collapse, and no share of its items.
    const status = losses.length === 0 || (!gathered.weights && (await this.#tolerates())) ? 'done' : 'incomplete';
    const doneRef = losses.length === 0 ? this.ref : this.#toleratedRef;
    const ref = status === 'done' ? doneRef : `${this.ref}-incomplete-${randomUUID().slice(0, 8)}`;
    await store.commit(ref, async (folder) => {
      await writeJson(join(folder, 'manifest.json'), {
        uses: this.#stage.uses,
        status,
        ...gathered,
      } satisfies Manifest);
      await mapLimit(Object.entries(files), FILES_AT_ONCE, ([name, text]) =>
        writeFile(join(folder, name), text, { flush: true }),
      );
      await mapLimit(Object.entries(links), FILES_AT_ONCE, ([name, target]) =>
        symlink(relative(ref, target), join(folder, name)),
      );
    });
    return { status, ref, reused: false, notes: [...losses, ...(reusedItems ? this.reuseNotes : [])] };
  }
}
