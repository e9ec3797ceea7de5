import { join } from 'node:path';
import { Tokenizer } from '@huggingface/tokenizers';
import type { Embedding } from '../../schemas/stages/filter.ts';
import { FatalError, messageOf } from '../errors.ts';
import { readJson } from '../store/store.ts';
import { onnxRuntime, SESSION_OPTIONS } from './onnx-runtime.ts';

/** Bounds the work on one instruction. Real ones are a tenth as long. */
const MAX_CHARS = 32_000;

export interface Embedder extends AsyncDisposable {
  /** A vector of length 1. */
  embed(text: string): Promise<Float32Array>;
}

/** A text longer than the model's window is cut into equal parts, and their vectors are averaged. */
export async function openEmbedder(
  folder: string,
  { file, pooling, window_tokens }: Pick<Embedding, 'file' | 'pooling' | 'window_tokens'>,
): Promise<Embedder> {
  const { InferenceSession, Tensor } = await onnxRuntime();
  const refuse = (error: unknown): never => {
    throw new FatalError(`${join(folder, file)} does not work as an embedding model: ${messageOf(error)}`);
  };
  const tokenizer = new Tokenizer(await readJson(join(folder, 'tokenizer.json')), {});
  const session = await InferenceSession.create(join(folder, file), SESSION_OPTIONS).catch(refuse);

  // The tokens that the model expects around a text, such as [CLS] and [SEP].
  const framed = tokenizer.encode('a').ids;
  const bare = tokenizer.encode('a', { add_special_tokens: false }).ids;
  const start = framed.indexOf(bare[0] as number);
  const [before, after] = [framed.slice(0, start), framed.slice(start + bare.length)];

  /** The vectors of its tokens. One window at a time is as quick as a batch on a CPU, and needs no padding. */
  async function read(ids: number[]) {
    const tensor = (values: number[]) => new Tensor(BigInt64Array.from(values, BigInt), [1, ids.length]);
    const known = { input_ids: ids, attention_mask: ids.map(() => 1), token_type_ids: ids.map(() => 0) };
    const inputs = Object.entries(known).filter(([name]) => session.inputNames.includes(name));
    const outputs = await session
      .run(Object.fromEntries(inputs.map(([name, values]) => [name, tensor(values)])))
      .catch(refuse);
    const tokens = outputs.last_hidden_state ?? outputs.token_embeddings;
    if (tokens?.type !== 'float32') return refuse('it gives no last_hidden_state or token_embeddings in float32');
    return { values: tokens.data as Float32Array, dimensions: tokens.dims.at(-1) as number };
  }

  return {
    async embed(text) {
      const { ids } = tokenizer.encode(text.slice(0, MAX_CHARS), { add_special_tokens: false });
      const windows = Math.max(1, Math.ceil(ids.length / (window_tokens - before.length - after.length)));
      const edge = (window: number) => Math.floor((window * ids.length) / windows);
      const total: number[] = [];
      for (let window = 0; window < windows; window++) {
        const { values, dimensions } = await read([...before, ...ids.slice(edge(window), edge(window + 1)), ...after]);
        const pooled = pooling === 'cls' ? dimensions : values.length;
        for (let at = 0; at < pooled; at++)
          total[at % dimensions] = (total[at % dimensions] ?? 0) + (values[at] as number);
      }
      const length = Math.hypot(...total);
      return Float32Array.from(total, (value) => value / length);
    },
    [Symbol.asyncDispose]: () => session.release(),
  };
}
