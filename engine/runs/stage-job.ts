import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { symlink, writeFile } from 'node:fs/promises';
import { join, relative } from 'node:path';
import type { Lost } from '../agent/outcome.ts';
import { checkHeldOut } from '../analysis/held-out.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { once } from '../collections.ts';
import { keyOf } from '../hash.ts';
import type { Experiment, ResolvedStage } from '../recipe/load.ts';
import { stageKinds } from '../stages/kinds.ts';
import type { Job, Manifest, Work } from '../stages/stage.ts';
import { type Ref, type Store, writeJson } from '../store/store.ts';
import type { StageEnd } from './results.ts';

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

  private constructor(store: Store, stage: ResolvedStage, job: Job) {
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
    return new StageJob(store, stage, job);
  }

  async reused(): Promise<StageEnd | undefined> {
    return (await this.#store.has(this.ref))
      ? { status: 'done', ref: this.ref, reused: true, notes: this.reuseNotes }
      : undefined;
  }

  /** For each piece of work, the indexes of the items that are not in the store. */
  async pending(): Promise<number[][]> {
    const pending: number[][] = [];
    for (const { items } of this.work()) {
      const present = await mapLimit(items, FILES_AT_ONCE, (item) => this.#store.has(item));
      pending.push(present.flatMap((isPresent, index) => (isPresent ? [] : [index])));
    }
    return pending;
  }

  /** An incomplete result gets a folder of its own, so that the next run goes back for what was lost. */
  async finish(lost: (item: Ref) => Promise<Lost>, reusedItems: boolean): Promise<StageEnd> {
    const store = this.#store;
    const { links = {}, files = {}, ...gathered } = await this.#job.finish(lost);
    const losses = gathered.losses ?? [];
    const status = losses.length > 0 ? 'incomplete' : 'done';
    const ref = status === 'done' ? this.ref : `${this.ref}-incomplete-${randomUUID().slice(0, 8)}`;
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
