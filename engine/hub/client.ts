import { setTimeout as sleep } from 'node:timers/promises';
import { HubApiError } from '@huggingface/hub';

/** The Hub counts requests in windows of five minutes. */
const RATE_WINDOW_S = 300;
const RATE_LIMITED_TRIES = 4;

/** The Hub does not tell a missing repository from one that the token may not see. */
export const REFUSALS = [401, 403, 404];

export const isRefusal = (error: unknown): error is HubApiError =>
  error instanceof HubApiError && REFUSALS.includes(error.statusCode);

/** What stops requests: one signal for them all, or a new one for each, such as its own time limit. */
export type Stop = AbortSignal | (() => AbortSignal);

/** What every call of `@huggingface/hub` takes. Its `fetch` ends at `stop`, and waits out a rate limit. */
export function hubOptions(stop: Stop) {
  const patientFetch: typeof fetch = async (url, init) => {
    const signal = typeof stop === 'function' ? stop() : stop;
    for (let tries = 1; ; tries++) {
      const response = await fetch(url, { ...init, signal: init?.signal ?? signal });
      if (response.status !== 429 || tries === RATE_LIMITED_TRIES) return response;
      await response.body?.cancel();
      await sleep(1000 * Math.min(secondsToReset(response.headers), RATE_WINDOW_S), undefined, { signal });
    }
  };
  return {
    hubUrl: (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/$/, ''),
    accessToken: process.env.HF_TOKEN || undefined,
    fetch: patientFetch,
  };
}

/** The header reads like `"resolvers";r=0;t=57`. */
const secondsToReset = (headers: Headers) =>
  Number(/\bt=(\d+)/.exec(headers.get('ratelimit') ?? '')?.[1] ?? headers.get('retry-after')) || 10;
