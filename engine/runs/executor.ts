import { hostname } from 'node:os';
import { basename } from 'node:path';
import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import type { Price } from '../../schemas/models.ts';
import type { Lost } from '../agent/outcome.ts';
import { isExplained, messageOf } from '../errors.ts';
import type { HostHealth } from '../hosts/health.ts';
import { checkCounted, costOf } from '../models/cost.ts';
import { meter } from '../models/meter.ts';
import type { Usage } from '../models/model.ts';
import type { Experiment } from '../recipe/load.ts';
import { replaceFile } from '../replace-file.ts';
import { backends } from '../sandbox/backends.ts';
import type { SandboxOpener } from '../sandbox/supported.ts';
import type { Work, WorkContext } from '../stages/stage.ts';
import type { Ledger } from '../store/ledger.ts';
import { type Ref, type Store, writeJson } from '../store/store.ts';
import { Batch } from './batch.ts';
import { checkBudget, spending } from './budget.ts';
import { EventLog, type StageEvent } from './events.ts';
import type { Control, PendingWork, Performed, RunRef, StageEnd, StageProduct, StageRef } from './results.ts';
import { readExperiment } from './run.ts';
import { sandboxOpener } from './sandbox-opener.ts';
import { StageJob } from './stage-job.ts';

export interface WorkRequest extends StageRef {
  /** Which piece of the stage's work. */
  work: number;
  /** Places in its list of pending items. For work that is one activity, one place stands for them all. */
  positions: number[];
  /** No further item is started after this long. */
  batch_s: number;
}

/** One try at a request. */
export interface Try {
  signal: AbortSignal;
  /** An error that nothing explains then loses its item, and the rest go on. */
  isLastChance: boolean;
  onEvent(event: StageEvent): void;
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
const controlRef = (run: RunRef) => `${run.folder}/control.json`;

/** How soon a change of concurrency reaches work that is under way. */
const CONTROL_MS = 1_000;

interface OpenRun {
  experiment: Experiment;
  openSandbox: SandboxOpener;
  ledger: Ledger;
  /** Also brings the limit on sandboxes up to date. A reading that is newer than `maxAge_ms` will do. */
  readControl(maxAge_ms?: number): Promise<Control>;
}

/** What an executor needs from the process that it runs in. */
export interface Surroundings {
  backends: typeof backends;
  /** Work is handed back while the host has a fault. */
  health?: HostHealth;
  /** Sees each event that is logged. */
  observe(run: string, stage: string, event: StageEvent): void;
}

/** What a worker does for a stage. It keeps only caches, so any worker can take any step, any number of times. */
export class Executor {
  readonly #store: Store;
  readonly #surroundings: Surroundings;
  readonly #backend = remembered(
    (name: keyof typeof backends) => name,
    (name) => this.#surroundings.backends[name](this.#store),
  );
  readonly #run = remembered(
    (run: RunRef) => `${run.store_id}/${run.folder}`,
    (run) => this.#openRun(run),
  );
  readonly #pending = remembered(stageKey, (ref: StageRef) => this.#store.read<number[][]>(pendingRef(ref)));
  readonly #job = remembered(stageKey, async ({ run, stage, inputs }: StageRef) => {
    return StageJob.create(this.#store, (await this.#run(run)).experiment, stage, inputs);
  });

  constructor(store: Store, surroundings: Partial<Surroundings> = {}) {
    this.#store = store;
    this.#surroundings = { backends, observe() {}, ...surroundings };
  }

  /** Ends the stage at once if its result exists. Otherwise it lists the items that are missing. */
  async prepare(ref: StageRef): Promise<StageEnd | PendingWork[]> {
    const job = await this.#job(ref);
    const end = await job.reused();
    if (end) return this.#ended(ref, end);
    await this.#store.commitJson(pendingRef(ref), await job.pending());
    const pending = await this.#pending(ref);
    const { unit, total } = job.size();
    await this.emit(ref, { event: 'start', unit, total, done: total - pending.flat().length });
    return job.work().map(({ resource }, index) => {
      const count = pending[index]?.length ?? 0;
      return { resource, count: resource === 'containers' ? count : Math.min(count, 1) };
    });
  }

  /** Makes pending items. */
  async perform(request: WorkRequest, { signal, isLastChance, onEvent }: Try): Promise<Performed> {
    const started = performance.now();
    const run = await this.#run(request.run);
    const job = await this.#job(request);
    const work = job.work()[request.work] as Work;
    const pending = (await this.#pending(request))[request.work] ?? [];
    const isWhole = work.resource !== 'containers';
    const batch = new Batch(isWhole, onEvent);
    const health = work.resource === 'workflows' ? undefined : this.#surroundings.health;
    using log = this.#log(request, run.experiment);
    const context = this.#context(request, run, signal, batch, log);
    const check = () => checkBudget(run.experiment, request.stage, run.ledger);
    const charge = async (usage: Usage, price: Price) => {
      if (run.experiment.budget_usd !== undefined) checkCounted(usage, 'budget_usd');
      await run.ledger.add(costOf(usage, price) ?? 0);
      // An episode or a task that is under way is let finish. Work that is one activity has no such place to stop.
      if (isWhole) await check();
    };

    const refreshing = setInterval(() => run.readControl(CONTROL_MS / 2).catch(() => {}), CONTROL_MS);
    try {
      for (const position of request.positions) {
        // A worker that was already polling when its host failed is still given work.
        if (health?.fault) break;
        const { paused } = await run.readControl();
        // The first item always starts: the file may lag behind a resume, and a shard that got nothing done would spin.
        if (paused && batch.report.performed > 0) break;
        batch.position = position;
        // An earlier try, or another run, may have made some since the list was written.
        const missing = await job.missing(work, isWhole ? pending : [pending[position] as number]);
        if (missing.length > 0) {
          await check();
          const indexes = isWhole ? await this.#untriedFirst(request, work, missing) : missing;
          await meter.run(charge, work.perform.bind(work), indexes, context).catch((error) => {
            if (isWhole || !isLastChance || signal.aborted || isExplained(error)) throw error;
            const lost = { kind: 'lost', cause: 'sandbox', detail: messageOf(error) } as const;
            return context.recordLost(work.items[missing[0] as number] as Ref, lost);
          });
        }
        // The fault is this host's alone, so the item is for another host, and no sign of an outage.
        if (batch.report.suspects.length > 0 && (await health?.check())) {
          batch.report.suspects = [];
          break;
        }
        batch.report.performed++;
        if (batch.report.suspects.length > 0 || performance.now() - started > request.batch_s * 1000) break;
      }
    } catch (error) {
      if (signal.aborted || !batch.noteError(error)) throw error;
    } finally {
      clearInterval(refreshing);
    }
    if (health?.fault) log.emit({ event: 'note', detail: `${hostname()} takes no work. ${health.fault}` });
    return batch.report;
  }

  async finish(ref: StageRef): Promise<StageEnd> {
    const job = await this.#job(ref);
    const reusedItems = (await this.#pending(ref)).flat().length < job.size().total;
    return this.#ended(ref, await job.finish((item) => this.#store.read<Lost>(lostRef(ref, item)), reusedItems));
  }

  /** Through the store, because no signal reaches an activity that is running, and training runs for days. */
  async control(run: RunRef, control: Control): Promise<void> {
    await replaceFile(this.#store.path(controlRef(run)), (draft) => writeJson(draft, control));
    await this.emit({ run, stage: '' }, { event: 'control', ...control });
  }

  async emit(where: Omit<StageRef, 'inputs'>, event: StageEvent): Promise<void> {
    using log = this.#log(where, (await this.#run(where.run)).experiment);
    log.emit(event);
  }

  #log({ run, stage }: Omit<StageRef, 'inputs'>, { name }: Experiment) {
    const file = new EventLog(this.#store.path(run.folder), name);
    return {
      emit: (event: StageEvent) => {
        file.write(stage, event);
        this.#surroundings.observe(name, stage, event);
      },
      [Symbol.dispose]: () => file[Symbol.dispose](),
    };
  }

  #context(
    request: StageRef,
    { openSandbox }: OpenRun,
    signal: AbortSignal,
    batch: Batch,
    log: Pick<WorkContext, 'emit'>,
  ): WorkContext {
    return {
      signal,
      openSandbox,
      emit(event) {
        batch.noteEvent(event);
        log.emit(event);
      },
      logPath: (name) => this.#store.path(request.run.folder, `${request.stage}.${name}`),
      recordLost: async (item, lost, task) => {
        const isFirst = !(await this.#store.has(lostRef(request, item)));
        await this.#store.commitJson(lostRef(request, item), lost);
        log.emit({ event: 'lost', task, item, detail: lost.detail });
        batch.noteLoss(task ?? item, lost, isFirst);
      },
    };
  }

  /** So that a few bad tasks at the front, which look like an outage, do not stop every try. */
  async #untriedFirst(request: StageRef, { items }: Work, indexes: number[]): Promise<number[]> {
    const lost = new Set(await this.#store.list(request.run.folder, 'lost'));
    const wasLost = (index: number) => lost.size > 0 && lost.has(basename(lostRef(request, items[index] as Ref)));
    return [...indexes.filter((index) => !wasLost(index)), ...indexes.filter(wasLost)];
  }

  async #ended(ref: StageRef, end: StageProduct): Promise<StageEnd> {
    await this.emit(ref, { event: 'end', status: end.status, reused: end.reused, ref: end.ref });
    return end;
  }

  async #openRun(run: RunRef): Promise<OpenRun> {
    const experiment = await readExperiment(this.#store, run);
    const { sandbox } = experiment;
    const slots = pLimit(sandbox.concurrency);
    let control: Control = { paused: false, concurrency: sandbox.concurrency };
    let lastRead = Number.NEGATIVE_INFINITY;
    return {
      experiment,
      openSandbox: sandboxOpener(sandbox, () => this.#backend(sandbox.backend), slots),
      ledger: spending(this.#store, experiment.name),
      readControl: async (maxAge_ms = 0) => {
        if (performance.now() - lastRead < maxAge_ms) return control;
        lastRead = performance.now();
        control = (await this.#store.find<Control>(controlRef(run))) ?? control;
        slots.concurrency = control.concurrency;
        return control;
      },
    };
  }
}
