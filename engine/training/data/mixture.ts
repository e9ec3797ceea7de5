import { isPass } from '../../agent/outcome.ts';
import { Random } from '../../random.ts';
import type { EpisodeEntry, StageContext } from '../../stages/stage.ts';
import type { Pool } from './pools.ts';
import type { Demonstration } from './rows.ts';
import { checkSize, select } from './selection.ts';
import type { MixtureSource } from './sources.ts';

/** The chosen episodes of all sources, numbered from 0. */
export interface OpenMixture {
  size: number;
  read(index: number): Promise<Demonstration[]>;
  /** All of them, a source at a time. */
  conversations(): AsyncIterable<Demonstration>;
}

/** What an `sft` stage trains on. */
export class Mixture {
  /** With the seed, all that decides which episodes are chosen. */
  readonly identity: object;
  /** The digests of the tasks that its `solve` stages may give episodes of. */
  readonly tasks: string[];
  readonly #sources: MixtureSource[];
  readonly #context: StageContext;
  #opened?: OpenMixture;

  constructor(sources: MixtureSource[], context: StageContext) {
    this.#sources = sources;
    this.#context = context;
    this.identity = sources.map(({ origin, selection }) => ({
      selection: { ...selection, keep: selection.keep ?? 'all' },
      content:
        'stage' in origin
          ? this.#episodesOf(origin.stage).map(({ ref }) => ref)
          : 'hub' in origin
            ? origin.hub.files.map(({ oid }) => oid)
            : origin.files.map(({ digest }) => digest),
    }));
    this.tasks = sources.flatMap(({ origin, selection }) =>
      ('stage' in origin ? this.#episodesOf(origin.stage) : [])
        .filter(({ outcome }) => selection.keep !== 'passed' || (outcome.kind !== 'lost' && isPass(outcome)))
        .map(({ digest }) => digest),
    );
  }

  /** Downloads and indexes what the store lacks, and draws the episodes. */
  async open(signal: AbortSignal): Promise<OpenMixture> {
    this.#opened ??= await this.#draw(signal);
    return this.#opened;
  }

  async #draw(signal: AbortSignal): Promise<OpenMixture> {
    const parts: { pool: Pool; first: number; chosen: number[] }[] = [];
    let size = 0;
    for (const [place, { name, origin, selection }] of this.#sources.entries()) {
      const pool = await this.#poolOf(origin, signal);
      const chosen = await select(name, pool.facts(), selection, new Random(this.#context.seed, 'source', place));
      parts.push({ pool, first: size, chosen });
      size += chosen.length;
      checkSize('The mixture', size);
    }
    const read = (index: number) => {
      const { pool, first, chosen } = parts.findLast(({ first }) => first <= index) as (typeof parts)[number];
      return pool.read(chosen[index - first] as number);
    };
    return {
      size,
      read,
      async *conversations() {
        for (let index = 0; index < size; index++) yield* await read(index);
      },
    };
  }

  async #poolOf(origin: MixtureSource['origin'], signal: AbortSignal): Promise<Pool> {
    const { store } = this.#context;
    const { stagePool, hubPool, localPool } = await import('./pools.ts');
    if ('stage' in origin) return stagePool(this.#episodesOf(origin.stage), store);
    return 'hub' in origin ? hubPool(origin.hub, store, signal) : localPool(origin.files, store, signal);
  }

  #episodesOf(stage: string): EpisodeEntry[] {
    return (this.#context.input(stage).episodes ?? []).filter(({ outcome }) => outcome.kind !== 'lost');
  }
}
