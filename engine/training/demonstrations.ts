import { setImmediate } from 'node:timers/promises';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { range } from '../collections.ts';
import { FatalError } from '../errors.ts';
import type { ChatFormat } from '../models/chat-format.ts';
import { tokenize } from '../models/token-transcript.ts';
import { Random } from '../random.ts';
import type { TrainingSequence } from '../serving/protocol.ts';
import type { OpenMixture } from './data/mixture.ts';
import type { Demonstration } from './data/rows.ts';
import type { Batch, BatchSource } from './training.ts';

export interface Batching {
  epochs: number;
  batch_size: number;
  max_sequence_tokens: number;
  overlong: 'truncate' | 'drop';
}

/** A mixture as SFT batches, shuffled anew each epoch. Each is tokenised while the step before it trains. */
export class Demonstrations implements BatchSource {
  readonly steps: number;
  readonly #mixture: OpenMixture;
  readonly #batching: Batching;
  readonly #seed: number;
  readonly #format: ChatFormat;
  readonly #stepsPerEpoch: number;
  #order?: { epoch: number; indexes: number[] };
  #ahead?: { step: number; batch: Promise<Batch> };
  #isDisposed = false;

  constructor(mixture: OpenMixture, batching: Batching, seed: number, format: ChatFormat) {
    this.#mixture = mixture;
    this.#batching = batching;
    this.#seed = seed;
    this.#format = format;
    this.#stepsPerEpoch = Math.ceil(mixture.size / batching.batch_size);
    this.steps = batching.epochs * this.#stepsPerEpoch;
  }

  async batch(step: number): Promise<Batch> {
    const batch = await (this.#ahead?.step === step ? this.#ahead.batch : this.#make(step));
    this.#ahead = step < this.steps ? { step: step + 1, batch: this.#make(step + 1) } : undefined;
    // Its failure is raised when its step comes.
    this.#ahead?.batch.catch(() => {});
    return batch;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isDisposed = true;
    await Promise.allSettled([this.#ahead?.batch]);
  }

  async #make(step: number): Promise<Batch> {
    const limit = Math.min(this.#batching.max_sequence_tokens, this.#format.contextTokens);
    const episodes = await mapLimit(this.#indexesOf(step), FILES_AT_ONCE, (index) => this.#mixture.read(index));
    const conversations = episodes.flat();
    const sequences: TrainingSequence[] = [];
    const metrics = { episodes: episodes.length, truncated: 0, too_long: 0, refused_by_template: 0 };
    for (const conversation of conversations) {
      // Tokenising a batch takes seconds, in which heartbeats must go on.
      await setImmediate();
      if (this.#isDisposed) break;
      const whole = this.#tokenized(conversation);
      if (whole instanceof FatalError) {
        // One odd row must not end a long run, but a template that takes none of them should do so at once.
        if (++metrics.refused_by_template === conversations.length && step === 1) throw whole;
        continue;
      }
      const [tokens, mask] = [whole.tokens.slice(0, limit), whole.mask.slice(0, limit)];
      const isCut = whole.tokens.length > limit;
      const isKept = mask.includes(1) && !(isCut && this.#batching.overlong === 'drop');
      if (isKept) sequences.push({ tokens, mask });
      if (isCut) metrics[isKept ? 'truncated' : 'too_long']++;
    }
    return { sequences, metrics };
  }

  #indexesOf(step: number): number[] {
    const epoch = Math.floor((step - 1) / this.#stepsPerEpoch);
    if (this.#order?.epoch !== epoch)
      this.#order = { epoch, indexes: new Random(this.#seed, epoch).shuffled(range(this.#mixture.size)) };
    const { batch_size } = this.#batching;
    const start = ((step - 1) % this.#stepsPerEpoch) * batch_size;
    return this.#order.indexes.slice(start, start + batch_size);
  }

  #tokenized({ messages, tools }: Demonstration) {
    try {
      return tokenize(this.#format, messages, tools);
    } catch (error) {
      if (error instanceof FatalError) return error;
      throw error;
    }
  }
}
