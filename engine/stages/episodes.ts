import { join } from 'node:path';
import type { Price } from '../../schemas/models.ts';
import type { Precision } from '../../schemas/stages/index.ts';
import { type EpisodeSpec, runEpisode } from '../agent/episode.ts';
import { type Episode, type Lost, scoreOf } from '../agent/outcome.ts';
import { contextTokens, loadSolver, type ResolvedSolver } from '../agent/solver.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { distinctBy, once, range } from '../collections.ts';
import { FatalError, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { Model } from '../models/model.ts';
import { knownByName, locateWeights, type ModelSource } from '../models/source.ts';
import { seedOf } from '../random.ts';
import type { KeyPath } from '../recipe/faults.ts';
import type { Scope } from '../recipe/scope.ts';
import type { Player, StoredEpisode } from '../report/stage-result.ts';
import { itemRef, type Ref, writeJson } from '../store/store.ts';
import { loadTask } from '../tasks/library.ts';
import type { Task, TaskRef } from '../tasks/task.ts';
import {
  describeLosses,
  type EpisodeEntry,
  type StageContext,
  sandboxIdentity,
  type Work,
  type WorkContext,
} from './stage.ts';

/** Raise it when the same inputs would give a different episode. */
const VERSION = 1;

export interface Suite {
  name?: string;
  tasks: TaskRef[];
  attempts: number;
  solver: ResolvedSolver;
}

interface Item {
  ref: Ref;
  task: TaskRef;
  attempt: number;
  /** Tasks with the same content but different names each get episodes of their own. */
  copy: number;
  suite: Suite;
}

type SetUp = (task: Task, seed: number) => EpisodeSpec;

/** The episodes of one model on some suites. `solve` has one such set, and `evaluate` one per model. */
export class EpisodeSet {
  readonly identity: object;
  readonly reuseCaveat?: string;
  readonly #model: ModelSource | undefined;
  readonly #price: Price | undefined;
  readonly #precision: Precision;
  readonly #suites: Suite[];
  readonly #context: StageContext;
  readonly #items: () => Item[];

  constructor(model: ModelSource | undefined, precision: Precision, suites: Suite[], context: StageContext) {
    this.#model = model;
    this.#price = model?.provider === 'openai' ? model.price : undefined;
    this.#precision = precision;
    this.#suites = suites;
    this.#context = context;
    const { generation, sandbox } = context;
    const played = ({ solver }: Suite) =>
      keyOf({ VERSION, generation, sandbox: sandboxIdentity(sandbox), ...this.#playerIdentity(solver) });
    // A new price gives a new summary of the same episodes.
    this.identity = { price: this.#price, suites: suites.map((suite) => ({ ...suite, solver: played(suite) })) };
    this.#items = once(() => suites.flatMap((suite) => itemsOf(suite, played(suite))));
    if (model?.provider === 'openai') {
      this.reuseCaveat = knownByName(model);
    }
  }

  #playerIdentity(solver: ResolvedSolver): object {
    const source = this.#model;
    if (!source || solver.player !== 'model') return { solver };
    if (source.provider === 'openai') {
      const { model, revision, extra_body, price } = source;
      // The server keeps its own context limit, and is sent no seed.
      return {
        solver: { ...solver, sampling: { ...solver.sampling, max_context_tokens: undefined } },
        model,
        revision,
        extra_body,
        price: solver.max_cost_usd && price,
      };
    }
    return {
      solver: { ...solver, max_cost_usd: undefined },
      seed: solver.sampling.temperature > 0 ? this.#context.seed : undefined,
      weights: locateWeights(source, this.#context).id,
      precision: this.#precision,
    };
  }

  playerOf({ solver }: Suite): Player {
    const source = this.#model;
    const harness =
      solver.player !== 'model' ? solver.player : 'name' in solver.harness ? solver.harness.name : 'module';
    if (!source) return { harness };
    const name = source.provider === 'openai' ? source.model : locateWeights(source, this.#context).id;
    return { harness, model: name, price: this.#price };
  }

  work(): Work {
    const source = this.#model;
    // Two suites can share a task and their settings, and then they share its episodes.
    const items = distinctBy(this.#items(), ({ ref }) => ref);
    const common = { unit: 'episodes', items: items.map(({ ref }) => ref) };
    const tasks = this.#suites.flatMap((suite) => suite.tasks);
    const playAll = async (indexes: number[], setUps: Map<Suite, SetUp>, work: WorkContext) => {
      await mapLimit(indexes, this.#context.sandbox.concurrency, (index) => {
        const item = items[index] as Item;
        return this.#play(item, setUps.get(item.suite) as SetUp, work);
      });
    };

    if (source && source.provider !== 'openai') {
      return {
        ...common,
        resource: 'gpus',
        perform: async (indexes, work) => {
          await work.openSandbox.check(this.#context.store, tasks);
          const { ModelServers } = await import('../serving/model-servers.ts');
          const folder = await locateWeights(source, this.#context).folder(work.signal);
          const context_tokens = contextTokens(this.#suites.map(({ solver }) => solver));
          await using servers = await ModelServers.start(
            { name: keyOf(this.identity), trains: false, samples: { context_tokens } },
            { folder, precision: this.#precision },
            { ...this.#context, ...work },
          );
          const setUps = await this.#setUps(servers.model);
          await servers.explained(playAll(indexes, setUps, { ...work, signal: servers.signal }));
        },
      };
    }
    const setUps = once(async () =>
      this.#setUps(source && (await import('../models/chat-model.ts')).chatModel(source)),
    );
    return {
      ...common,
      resource: 'containers',
      perform: async (indexes, work) => {
        await work.openSandbox.check(this.#context.store, tasks);
        await playAll(indexes, await setUps(), work);
      },
    };
  }

  async #setUps(model: Model | undefined): Promise<Map<Suite, SetUp>> {
    const setUps = new Map<Suite, SetUp>();
    for (const suite of this.#suites) setUps.set(suite, await loadSolver(suite.solver, model, this.#price));
    return setUps;
  }

  async #play({ ref, task, attempt, copy }: Item, setUp: SetUp, work: WorkContext): Promise<void> {
    const { store, seed, generation } = this.#context;
    const spec = setUp(
      { ...(await loadTask(store, task)), generation },
      seedOf(seed, generation, task.digest, copy, attempt),
    );
    const played = await runEpisode(spec, work.openSandbox, work.signal);
    if ('kind' in played) return work.recordLost(ref, played, task.name);
    await store.commit(ref, (folder) =>
      Promise.all([
        writeJson(join(folder, 'episode.json'), played.episode),
        writeJson(join(folder, 'transcript.json'), played.transcript),
      ]),
    );
    work.emit({ event: 'item', task: task.name, item: ref, score: scoreOf(played.episode.outcome) });
  }

  gather(lost: (item: Ref) => Promise<Lost>): Promise<StoredEpisode[]> {
    return mapLimit(this.#items(), FILES_AT_ONCE, async ({ ref, task, attempt, suite }) => {
      const episode = await this.#context.store.find<Episode>(ref, 'episode.json');
      return {
        task: task.name,
        digest: task.digest,
        attempt,
        suite: suite.name,
        ref,
        outcome: episode?.outcome ?? (await lost(ref)),
        stop: episode?.stop,
        usage: episode?.usage,
      };
    });
  }
}

/** A cost limit would do nothing for a served model with no price. Local weights cost nothing. */
export function requirePrice(scope: Scope, key: string | KeyPath, name: string, model: ModelSource | undefined) {
  return scope.resolve(key, () => {
    if (model?.provider === 'openai' && !model.price) throw new UsageError(`needs a price on the model "${name}"`);
  });
}

function itemsOf(suite: Suite, played: string): Item[] {
  const { tasks, attempts } = suite;
  if (tasks.length === 0) throw new FatalError('There are no tasks to run.');
  const copies = new Map<string, number>();
  return tasks.flatMap((task) => {
    const copy = copies.get(task.digest) ?? 0;
    copies.set(task.digest, copy + 1);
    return range(attempts).map((attempt) => {
      return { ref: itemRef('episodes', keyOf([played, task.digest, copy, attempt])), task, attempt, copy, suite };
    });
  });
}

export const lossesOf = (episodes: EpisodeEntry[]): string[] =>
  describeLosses(episodes.flatMap(({ task, outcome }) => (outcome.kind === 'lost' ? [{ task, outcome }] : [])));
