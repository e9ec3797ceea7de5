/** As in TMax: lower case, and anything but a-z and 0-9 only separates. */
const wordsOf = (text: string): string[] => text.toLowerCase().match(/[a-z0-9]+/g) ?? [];

const BASE = 0x9e3779b1;

/** A hash of each window of `size` words. It makes no strings, since nearly every window matches nothing. */
function windowHashes(text: string, size: number): number[] {
  const lower = text.toLowerCase();
  let leaving = 1;
  for (let power = 0; power < size; power++) leaving = Math.imul(leaving, BASE);
  const words: number[] = [];
  const windows: number[] = [];
  let word = 0;
  let window = 0;
  let isInWord = false;
  for (let at = 0; at <= lower.length; at++) {
    const code = at < lower.length ? lower.charCodeAt(at) : 0;
    if ((code >= 97 && code <= 122) || (code >= 48 && code <= 57)) {
      word = Math.imul(word ^ code, 0x01000193);
      isInWord = true;
    } else if (isInWord) {
      const count = words.push(word ^ (word >>> 15));
      const left = count > size ? Math.imul(words[count - 1 - size] as number, leaving) : 0;
      window = (Math.imul(window, BASE) + (words[count - 1] as number) - left) | 0;
      if (count >= size) windows.push(window);
      word = 0;
      isInWord = false;
    }
  }
  return windows;
}

export interface Overlap {
  /** The text's windows, and how many of them are in the index. */
  windows: number;
  hits: number;
  /** The longest run of words that was found, and the document that it is in. */
  longest?: { document: number; words: string[] };
}

/** Every window of `size` words in some documents. Hashes only find candidates: a match is of the words themselves. */
export class WordRuns {
  readonly #documents: string[];
  readonly #size: number;
  readonly #words: string[][] = [];
  /** The number of each document's first window, and then the count of all. */
  readonly #starts = [0];
  // By window. Those with one slot form a chain from `#heads` through `#next`, earliest first.
  readonly #hashes: Int32Array;
  readonly #owners: Int32Array;
  readonly #next: Int32Array;
  readonly #heads: Int32Array;
  readonly #shift: number;

  constructor(documents: string[], size: number) {
    this.#documents = documents;
    this.#size = size;
    const hashes = documents.map((text) => Int32Array.from(windowHashes(text, size)));
    let total = 0;
    for (const { length } of hashes) {
      total += length;
      this.#starts.push(total);
    }
    this.#hashes = new Int32Array(total);
    this.#owners = new Int32Array(total);
    this.#next = new Int32Array(total);
    hashes.forEach((values, document) => {
      this.#hashes.set(values, this.#starts[document]);
      this.#owners.fill(document, this.#starts[document], this.#starts[document + 1]);
    });
    this.#shift = Math.clz32(Math.max(total, 1 << 16));
    this.#heads = new Int32Array(2 ** (32 - this.#shift)).fill(-1);
    for (let window = total - 1; window >= 0; window--) {
      const slot = this.#slot(this.#hashes[window] as number);
      this.#next[window] = this.#heads[slot] as number;
      this.#heads[slot] = window;
    }
  }

  overlap(text: string): Overlap {
    const hashes = windowHashes(text, this.#size);
    const found: Overlap = { windows: hashes.length, hits: 0 };
    let words: string[] | undefined;
    for (let at = 0; at < hashes.length; at++) {
      const hash = hashes[at] as number;
      for (let window = this.#heads[this.#slot(hash)] as number; window >= 0; window = this.#next[window] as number) {
        if (this.#hashes[window] !== hash) continue;
        words ??= wordsOf(text);
        const length = this.#runLength(words, at, window);
        if (length < this.#size) continue;
        if (length > (found.longest?.words.length ?? 0))
          found.longest = { document: this.#owners[window] as number, words: words.slice(at, at + length) };
        found.hits += length - this.#size + 1;
        at += length - this.#size;
        break;
      }
    }
    return found;
  }

  #slot(hash: number): number {
    return Math.imul(hash, BASE) >>> this.#shift;
  }

  /** How many words agree, from `at` in `words` and from the start of the window. */
  #runLength(words: string[], at: number, window: number): number {
    const document = this.#owners[window] as number;
    this.#words[document] ??= wordsOf(this.#documents[document] as string);
    const theirs = this.#words[document];
    const start = window - (this.#starts[document] as number);
    let length = 0;
    while (at + length < words.length && words[at + length] === theirs[start + length]) length++;
    return length;
  }
}
