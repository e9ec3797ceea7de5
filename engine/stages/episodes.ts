import { join } from 'node:path';
import type { Precision } from '../../schemas/stages/index.ts';
import { type EpisodeSpec, runEpisode } from '../agent/episode.ts';
import { type Episode, type Lost, scoreOf } from '../agent/outcome.ts';
import { loadSolver, type ResolvedSolver } from '../agent/solver.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { once, range } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights, type ModelSource } from '../models/source.ts';
import { seedOf } from '../random.ts';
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
}

interface Item {
  ref: Ref;
  task: TaskRef;
  attempt: number;
  /** Tasks with the same content but different names each get episodes of their own. */
  copy: number;
  suite?: string;
}

type SetUp = (task: Task, seed: number) => EpisodeSpec;

/** The episodes of one model and solver, on some suites. `solve` has one such set, and `evaluate` one per model. */
export class EpisodeSet {
  readonly identity: object;
  readonly reuseCaveat?: string;
  readonly #solver: ResolvedSolver;
  readonly #model: ModelSource | undefined;
  readonly #precision: Precision;
  readonly #context: StageContext;
  readonly #items: () => Item[];

  constructor(
    solver: ResolvedSolver,
    model: ModelSource | undefined,
    precision: Precision,
    suites: Suite[],
    context: StageContext,
  ) {
    this.#solver = solver;
    this.#model = model;
    this.#precision = precision;
    this.#context = context;
    const { generation, sandbox } = context;
    const played = keyOf({ VERSION, generation, sandbox: sandboxIdentity(sandbox), ...this.#playerIdentity() });
    this.identity = { played, suites };
    this.#items = once(() => suites.flatMap((suite) => itemsOf(suite, played)));
    if (model?.provider === 'openai') {
      this.reuseCaveat = `"${model.model}" is known only by its name${model.revision ? ' and revision' : ''}. If it has changed, set a new revision or use --fresh.`;
    }
  }

  #playerIdentity(): object {
    const solver = this.#solver;
    const source = this.#model;
    if (!source || solver.player !== 'model') return { solver };
    if (source.provider === 'openai') {
      const { model, revision, extra_body } = source;
      // The server keeps its own context limit, and is sent no seed.
      return {
        solver: { ...solver, sampling: { ...solver.sampling, max_context_tokens: undefined } },
        model,
        revision,
        extra_body,
      };
    }
    const seed = solver.sampling.temperature > 0 ? this.#context.seed : undefined;
    return { solver, seed, weights: locateWeights(source, this.#context).id, precision: this.#precision };
  }

  work(): Work {
    const source = this.#model;
    // Two suites can share a task, and then they share its episodes.
    const items = [...new Map(this.#items().map((item) => [item.ref, item])).values()];
    const common = { unit: 'episodes', items: items.map(({ ref }) => ref) };
    const playAll = async (indexes: number[], setUp: SetUp, work: WorkContext) => {
      await mapLimit(indexes, this.#context.sandbox.concurrency, (index) =>
        this.#play(items[index] as Item, setUp, work),
      );
    };

    if (source && source.provider !== 'openai') {
      return {
        ...common,
        resource: 'gpus',
        perform: async (indexes, work) => {
          const { Learner } = await import('../training/learner.ts');
          const folder = await locateWeights(source, this.#context).folder(work.signal);
          await using learner = await Learner.start({ folder, precision: this.#precision }, work);
          await playAll(indexes, await loadSolver(this.#solver, learner.model), { ...work, signal: learner.signal });
        },
      };
    }
    const setUp = once(async () =>
      loadSolver(this.#solver, source && (await import('../models/chat-model.ts')).chatModel(source)),
    );
    return {
      ...common,
      resource: 'containers',
      perform: async (indexes, work) => playAll(indexes, await setUp(), work),
    };
  }

  async #play({ ref, task, attempt, copy }: Item, setUp: SetUp, work: WorkContext): Promise<void> {
    const { store, seed, generation } = this.#context;
    const spec = setUp(await loadTask(store, task), seedOf(seed, generation, task.digest, copy, attempt));
    const played = await runEpisode(spec, work.openSandbox, work.signal);
    if ('kind' in played) return work.recordLost(ref, played);
    await store.commit(ref, (folder) =>
      Promise.all([
        writeJson(join(folder, 'episode.json'), played.episode),
        writeJson(join(folder, 'transcript.json'), played.transcript),
      ]),
    );
    work.emit({ event: 'item', task: task.name, item: ref, score: scoreOf(played.episode.outcome) });
  }

  gather(lost: (item: Ref) => Promise<Lost>): Promise<EpisodeEntry[]> {
    return mapLimit(this.#items(), FILES_AT_ONCE, async ({ ref, task, attempt, suite }) => {
      const episode = await this.#context.store.find<Episode>(ref, 'episode.json');
      return {
        task: task.name,
        digest: task.digest,
        attempt,
        suite,
        ref,
        outcome: episode?.outcome ?? (await lost(ref)),
      };
    });
  }
}

function itemsOf({ name: suite, tasks, attempts }: Suite, played: string): Item[] {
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
