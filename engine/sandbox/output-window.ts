import { StringDecoder } from 'node:string_decoder';
import type { Concealer } from '../tasks/variables.ts';

export interface Excerpt {
  /** All of the output, if nothing was omitted. */
  head: string;
  /** Characters between `head` and `tail`. */
  omitted: number;
  tail: string;
}

/** Keeps the start and the end of a stream of any length, in bounded memory. */
export class OutputWindow {
  readonly #decoder = new StringDecoder();
  readonly #headLimit: number;
  readonly #tailLimit: number;
  #head = '';
  #tail = '';
  #length = 0;

  readonly #conceal?: Concealer;
  /** Text that may be the start of a secret. Secrets go before the cut, which could otherwise leave most of one. */
  #unchecked = '';

  constructor(maxChars: number, conceal?: Concealer) {
    this.#conceal = conceal;
    this.#headLimit = Math.ceil(maxChars / 2);
    this.#tailLimit = maxChars - this.#headLimit;
  }

  write(bytes: Buffer): void {
    const text = this.#unchecked + this.#decoder.write(bytes);
    const safe = this.#conceal?.(text) ?? text;
    const checked = Math.max(0, safe.length - (this.#conceal?.longest ?? 0));
    this.#unchecked = safe.slice(checked);
    this.#append(safe.slice(0, checked));
  }

  finish(): Excerpt {
    this.#append(this.#unchecked + this.#decoder.end());
    const tail = this.#lastOf(this.#tail);
    const omitted = this.#length - this.#head.length - tail.length;
    if (omitted === 0) return { head: this.#head + tail, omitted, tail: '' };
    // A cut can fall inside a surrogate pair, and model servers reject half of one.
    return { head: this.#head.toWellFormed(), omitted, tail: tail.toWellFormed() };
  }

  #append(text: string): void {
    const room = this.#headLimit - this.#head.length;
    this.#length += text.length;
    this.#head += text.slice(0, room);
    this.#tail += text.slice(room);
    if (this.#tail.length > 2 * this.#tailLimit) this.#tail = this.#lastOf(this.#tail);
  }

  #lastOf(text: string): string {
    return text.slice(Math.max(0, text.length - this.#tailLimit));
  }
}
