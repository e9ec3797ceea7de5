import { onnxRuntime, SESSION_OPTIONS } from './onnx-runtime.ts';
import { productGraph } from './product-graph.ts';

/** Vectors of length 1, one after another. */
export interface Vectors {
  values: Float32Array;
  dimensions: number;
}

export interface Match {
  row: number;
  similarity: number;
}

// One product of two blocks takes 8 MB, and holds the event loop for some milliseconds.
const QUERY_ROWS = 512;
const KEY_ROWS = 4096;

/** In float32, equal vectors can fall this far short of a similarity of 1. */
const ROUNDING = 1e-5;

const countOf = ({ values, dimensions }: Vectors) => values.length / dimensions;
const rowsOf = ({ values, dimensions }: Vectors, start: number, end: number): Vectors => ({
  values: values.subarray(start * dimensions, end * dimensions),
  dimensions,
});

/** For each query, the key that is most like it, if any reaches the threshold. */
export async function findSimilar(queries: Vectors, keys: Vectors, threshold: number): Promise<(Match | undefined)[]> {
  await using products = await Products.open();
  const matches: (Match | undefined)[] = [];
  for (let start = 0; start < countOf(queries); start += QUERY_ROWS)
    matches.push(...(await products.nearest(rowsOf(queries, start, start + QUERY_ROWS), keys, threshold)));
  return matches;
}

/**
 * For each query, the key that is most like it, if that reaches `threshold` or stands out: if it is `margin` above the
 * query's mean similarity to the other keys. A text in the keys' common style is near them all, and stands out from none.
 */
export async function findStandouts(
  queries: Vectors,
  keys: Vectors,
  least: { threshold: number; margin: number },
): Promise<((Match & { margin: number }) | undefined)[]> {
  const { dimensions } = keys;
  const keySum = new Float64Array(dimensions);
  keys.values.forEach((value, at) => {
    (keySum[at % dimensions] as number) += value;
  });
  const others = countOf(keys) - 1;
  return (await findSimilar(queries, keys, Number.NEGATIVE_INFINITY)).map((match, row) => {
    if (!match) return undefined;
    const total = rowsOf(queries, row, row + 1).values.reduce(
      (sum, value, at) => sum + value * (keySum[at] as number),
      0,
    );
    const margin = others > 0 ? match.similarity - (total - match.similarity) / others : 0;
    return margin >= least.margin || improves(match.similarity, undefined, least.threshold)
      ? { ...match, margin }
      : undefined;
  });
}

/**
 * For each row, the earlier row that it repeats, if any. Only rows that repeat nothing can be repeated, so a chain of
 * small differences does not drop tasks that are far apart. It overwrites `vectors`.
 */
export async function findRepeats(vectors: Vectors, threshold: number): Promise<(Match | undefined)[]> {
  await using products = await Products.open();
  const matches: (Match | undefined)[] = [];
  /** The rows that repeat nothing. Their vectors are gathered at the start of `vectors`. */
  const originals: number[] = [];
  for (let start = 0; start < countOf(vectors); start += QUERY_ROWS) {
    const block = rowsOf(vectors, start, start + QUERY_ROWS);
    const earlier = await products.nearest(block, rowsOf(vectors, 0, originals.length), threshold);
    const within = await products.all(block, block);
    const fresh: number[] = [];
    earlier.forEach((found, at) => {
      let match = found && { ...found, row: originals[found.row] as number };
      for (const other of fresh) {
        const similarity = within[at * earlier.length + other] as number;
        if (improves(similarity, match, threshold)) match = { row: start + other, similarity };
      }
      matches.push(match);
      if (match) return;
      fresh.push(at);
      vectors.values.set(rowsOf(block, at, at + 1).values, originals.length * vectors.dimensions);
      originals.push(start + at);
    });
  }
  return matches;
}

const improves = (similarity: number, match: Match | undefined, threshold: number) =>
  match ? similarity > match.similarity : similarity >= threshold - ROUNDING;

type Runtime = Awaited<ReturnType<typeof onnxRuntime>>;
type Session = Awaited<ReturnType<Runtime['InferenceSession']['create']>>;

/** Dot products, on ONNX Runtime's matrix kernels. */
class Products {
  readonly #runtime: Runtime;
  readonly #session: Session;

  private constructor(runtime: Runtime, session: Session) {
    this.#runtime = runtime;
    this.#session = session;
  }

  static async open(): Promise<Products> {
    const runtime = await onnxRuntime();
    return new Products(runtime, await runtime.InferenceSession.create(productGraph(), SESSION_OPTIONS));
  }

  async all(queries: Vectors, keys: Vectors): Promise<Float32Array> {
    return (await this.#run(queries, keys, ['products'])).products?.data as Float32Array;
  }

  async nearest(queries: Vectors, keys: Vectors, threshold: number): Promise<(Match | undefined)[]> {
    const matches = new Array<Match | undefined>(countOf(queries)).fill(undefined);
    for (let start = 0; start < countOf(keys); start += KEY_ROWS) {
      const { best, place } = await this.#run(queries, rowsOf(keys, start, start + KEY_ROWS), ['best', 'place']);
      const similarities = best?.data as Float32Array;
      similarities.forEach((similarity, at) => {
        if (improves(similarity, matches[at], threshold))
          matches[at] = { row: start + Number(place?.data[at]), similarity };
      });
    }
    return matches;
  }

  #run(queries: Vectors, keys: Vectors, outputs: string[]) {
    const tensor = (vectors: Vectors) =>
      new this.#runtime.Tensor(vectors.values, [countOf(vectors), vectors.dimensions]);
    return this.#session.run({ queries: tensor(queries), keys: tensor(keys) }, outputs);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#session.release();
  }
}
