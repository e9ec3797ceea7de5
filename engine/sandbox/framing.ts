/** `done`: a command ended and its shell lives on. `exit`: the shell itself ended. */
export interface Frame {
  kind: 'done' | 'exit';
  exit_code: number;
}

const SEPARATOR = 0x1e;
const STATUS_BYTES = 'done000'.length;

/**
 * The shell command that writes a frame, for the last exit status.
 * Only `printf` makes the separator byte, so echoing this text does not frame anything.
 */
export const frameCommand = (nonce: string, kind: Frame['kind']): string => `printf '\\036%s${kind}%03d' ${nonce} "$?"`;

/** Splits a shell's stream into output and frames, wherever its chunks happen to be cut. */
export class FrameReader {
  readonly #marker: Buffer;
  #held: Buffer = Buffer.alloc(0);

  constructor(nonce: string) {
    this.#marker = Buffer.concat([Buffer.of(SEPARATOR), Buffer.from(nonce)]);
  }

  *read(chunk: Buffer): Generator<Buffer | Frame> {
    let data = this.#held.length > 0 ? Buffer.concat([this.#held, chunk]) : chunk;
    const frameBytes = this.#marker.length + STATUS_BYTES;
    for (
      let at = data.indexOf(this.#marker);
      at >= 0 && at + frameBytes <= data.length;
      at = data.indexOf(this.#marker)
    ) {
      const status = data.toString('latin1', at + this.#marker.length, at + frameBytes);
      yield data.subarray(0, at);
      yield { kind: status.startsWith('done') ? 'done' : 'exit', exit_code: Number(status.slice(-3)) || 0 };
      data = data.subarray(at + frameBytes);
    }
    const unfinished = data.indexOf(SEPARATOR, Math.max(0, data.length - frameBytes + 1));
    const cut = unfinished < 0 ? data.length : unfinished;
    this.#held = data.subarray(cut);
    yield data.subarray(0, cut);
  }
}
