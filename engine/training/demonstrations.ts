import { conversationsOf, type Episode, type Transcript } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { FatalError } from '../errors.ts';
import type { ChatFormat } from '../models/chat-format.ts';
import { tokenize } from '../models/token-transcript.ts';
import { Random } from '../random.ts';
import type { Ref, Store } from '../store/store.ts';
import type { BatchSource } from './training.ts';

export interface SftSettings {
  epochs: number;
  batch_size: number;
  max_sequence_tokens: number;
  seed: number;
}

/** Stored episodes as SFT batches, shuffled anew each epoch and tokenised only when their step comes. */
export async function demonstrations(
  refs: Ref[],
  settings: SftSettings,
  store: Store,
  format: ChatFormat,
): Promise<BatchSource> {
  const { epochs, batch_size, seed } = settings;
  const episodes = await mapLimit(refs, FILES_AT_ONCE, (ref) => store.read<Episode>(ref, 'episode.json'));
  const usable = refs.filter((_, index) => episodes[index]?.steps && !episodes[index].saw_solution);
  if (usable.length === 0) {
    throw new FatalError(
      `None of the ${refs.length} episodes can be trained on. One needs a turn, a pass if keep is "passed", ` +
        'and no use of files in /solution.',
    );
  }
  const limit = Math.min(settings.max_sequence_tokens, format.contextTokens);
  const stepsPerEpoch = Math.ceil(usable.length / batch_size);

  return {
    steps: epochs * stepsPerEpoch,
    async batch(step) {
      const epoch = Math.floor((step - 1) / stepsPerEpoch);
      const start = ((step - 1) % stepsPerEpoch) * batch_size;
      const chosen = new Random(seed, epoch).shuffled(usable).slice(start, start + batch_size);
      const transcripts = await mapLimit(chosen, FILES_AT_ONCE, (ref) =>
        store.read<Transcript>(ref, 'transcript.json'),
      );
      const whole = transcripts.flatMap((transcript) =>
        conversationsOf(transcript).map((messages) => tokenize(format, messages, transcript.tools)),
      );
      const sequences = whole
        .map(({ tokens, mask }) => ({ tokens: tokens.slice(0, limit), mask: mask.slice(0, limit) }))
        .filter(({ mask }) => mask.includes(1));
      if (sequences.length === 0)
        throw new FatalError(`No episode of step ${step} has a reply within its first ${limit} tokens.`);
      return {
        sequences,
        metrics: { episodes: chosen.length, truncated: whole.filter(({ tokens }) => tokens.length > limit).length },
      };
    },
    async [Symbol.asyncDispose]() {},
  };
}
