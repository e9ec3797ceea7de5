import { basename } from 'node:path';
import { LRUCache } from 'lru-cache';
import type { Lost } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { sum } from '../collections.ts';
import type { Experiment } from '../recipe/load.ts';
import { backends } from '../sandbox/backends.ts';
import type { SandboxOpener } from '../sandbox/supported.ts';
import type { Work } from '../stages/stage.ts';
import type { Ref, Store } from '../store/store.ts';
import { EventLog, type StageEvent } from './events.ts';
import type { PendingWork, RunRef, StageEnd, StageRef } from './results.ts';
import { readExperiment } from './run.ts';
import { sandboxOpener } from './sandbox-opener.ts';
import { StageJob } from './stage-job.ts';

export interface WorkRequest extends StageRef {
  /** Which piece of the stage's work. */
  work: number;
  /** Places in its list of pending items. All of them, if left out. */
  positions?: number[];
}

/** Remembers what `make` resolves to, but not a failure. */
function remembered<Input, Value extends object>(
  keyOf: (input: Input) => string,
  make: (input: Input) => Promise<Value>,
) {
  const cache = new LRUCache<string, Value, Input>({
    max: 64,
    ignoreFetchAbort: true,
    fetchMethod: (_, __, { context }) => make(context),
  });
  return (input: Input): Promise<Value> => cache.forceFetch(keyOf(input), { context: input } as never);
}

const stageKey = ({ run, stage }: StageRef) => `${run.store_id}/${run.folder}/${stage}`;
const pendingRef = ({ run, stage }: StageRef) => `${run.folder}/pending/${stage}.json`;
const lostRef = ({ run }: StageRef, item: Ref) => `${run.folder}/lost/${basename(item, '.json')}.json`;

/** What a worker does for a stage. It keeps only caches, so any worker can take any step, any number of times. */
export class Executor {
  readonly #store: Store;
  readonly #backend = remembered(
    (name: keyof typeof backends) => name,
    (name) => backends[name](this.#store),
  );
  readonly #run = remembered(
    (run: RunRef) => `${run.store_id}/${run.folder}`,
    (run) => this.#openRun(run),
  );
  readonly #pending = remembered(stageKey, (ref: StageRef) => this.#store.read<number[][]>(pendingRef(ref)));
  readonly #job = remembered(stageKey, async ({ run, stage, inputs }: StageRef) => {
    return StageJob.create(this.#store, (await this.#run(run)).experiment, stage, inputs);
  });

  constructor(store: Store) {
    this.#store = store;
  }

  /** Ends the stage at once if its result exists. Otherwise it lists the items that are missing. */
  async prepare(ref: StageRef): Promise<StageEnd | PendingWork[]> {
    const job = await this.#job(ref);
    const end = await job.reused();
    if (end) return this.#ended(ref, end);
    await this.#store.commitJson(pendingRef(ref), await job.pending());
    const pending = await this.#pending(ref);
    const work = job.work();
    const total = sum(work.map(({ items }) => items.length));
    await this.emit(ref, { event: 'start', unit: work[0]?.unit ?? '', total, done: total - pending.flat().length });
    return work.map(({ resource }, index) => ({ resource, count: pending[index]?.length ?? 0 }));
  }

  /** Makes pending items, and returns how many it got through. It starts no further one after `batchMs`. */
  async perform(request: WorkRequest, signal: AbortSignal, batchMs: number): Promise<number> {
    const { run, stage, positions } = request;
    const started = performance.now();
    const { experiment, openSandbox } = await this.#run(run);
    const work = (await this.#job(request)).work()[request.work] as Work;
    const pending = (await this.#pending(request))[request.work] ?? [];
    using log = new EventLog(this.#store.path(run.folder), experiment.name);
    const context = {
      signal,
      openSandbox,
      emit: (event: StageEvent) => log.write(stage, event),
      logPath: (name: string) => this.#store.path(run.folder, `${stage}.${name}`),
      recordLost: async (item: Ref, lost: Lost) => {
        await this.#store.commitJson(lostRef(request, item), lost);
        log.write(stage, { event: 'lost', item, detail: lost.detail });
      },
    };

    let performed = 0;
    for (const indexes of positions?.map((position) => [pending[position] as number]) ?? [pending]) {
      if (performed > 0 && performance.now() - started > batchMs) break;
      // An earlier try, or another run, may have made some since the list was written.
      const present = await mapLimit(indexes, FILES_AT_ONCE, (index) => this.#store.has(work.items[index] as Ref));
      const missing = indexes.filter((_, at) => !present[at]);
      if (missing.length > 0) await work.perform(missing, context);
      performed += indexes.length;
    }
    return performed;
  }

  async finish(ref: StageRef): Promise<StageEnd> {
    const job = await this.#job(ref);
    const reusedItems = (await this.#pending(ref)).flat().length < sum(job.work().map(({ items }) => items.length));
    return this.#ended(ref, await job.finish((item) => this.#store.read<Lost>(lostRef(ref, item)), reusedItems));
  }

  async emit({ run, stage }: Omit<StageRef, 'inputs'>, event: StageEvent): Promise<void> {
    const { experiment } = await this.#run(run);
    using log = new EventLog(this.#store.path(run.folder), experiment.name);
    log.write(stage, event);
  }

  async #ended(ref: StageRef, end: StageEnd): Promise<StageEnd> {
    await this.emit(ref, { event: 'end', status: end.status, reused: 'reused' in end && end.reused });
    return end;
  }

  async #openRun(run: RunRef): Promise<{ experiment: Experiment; openSandbox: SandboxOpener }> {
    const experiment = await readExperiment(this.#store, run);
    const { sandbox } = experiment;
    return {
      experiment,
      openSandbox: sandboxOpener(sandbox, () => this.#backend(sandbox.backend)),
    };
  }
}
