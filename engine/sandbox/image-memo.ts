import { LRUCache } from 'lru-cache';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { FatalError, messageOf, Outage } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { Task } from '../tasks/task.ts';

/** For this long, a failure that would only come again is not retried, and an image is taken to be still there. */
const MEMORY_MS = 60_000;

/** A backend passes on what went wrong with a registry, or with a download in a build, only as text. */
export const PASSING_FAULT =
  /\b(status|HTTP|error)\D{0,20}(429|50[0234])\b|too ?many ?requests|service unavailable|bad gateway|connection (refused|reset)|timeout exceeded|(i\/o|handshake) timeout|temporary failure|Failed to fetch|Hash Sum mismatch|\bEOF$|socket hang up|ECONN|EPIPE/im;

/** Builds or pulls an image once, however many episodes ask at the same time. */
export class ImageMemo<Image> {
  readonly #preparing = new Map<string, Promise<Image>>();
  readonly #prepared = new LRUCache<string, Promise<Image>>({ max: 4096, ttl: MEMORY_MS });

  get(
    { environment: { image: source, build_timeout_s }, generation }: Task,
    { build_network, registry_mirror }: SandboxSettings,
    prepare: (timeout: AbortSignal) => Promise<Image>,
    variant?: object,
  ): Promise<Image> {
    const key = keyOf([source, build_network, registry_mirror, generation, variant]);
    const known = this.#preparing.get(key) ?? this.#prepared.get(key);
    if (known) return known;
    const timeout = AbortSignal.timeout(Math.ceil(build_timeout_s * 1000));
    const image = prepare(timeout)
      .catch((error) => {
        if (error instanceof FatalError || (error instanceof Outage && error.source === 'task')) throw error;
        const reason = timeout.aborted ? `it took over ${build_timeout_s} s` : messageOf(error);
        throw new Outage('image', `The image cannot be ${'name' in source ? 'pulled' : 'built'}: ${reason}`);
      })
      .finally(() => this.#preparing.delete(key));
    const remember = () => this.#prepared.set(key, image);
    image.then(remember, (error) => PASSING_FAULT.test(messageOf(error)) || remember());
    this.#preparing.set(key, image);
    return image;
  }
}
