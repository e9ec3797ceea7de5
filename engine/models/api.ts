import { setTimeout as sleep } from 'node:timers/promises';
import OpenAI, { APIError } from 'openai';
import { FatalError, messageOf, Outage } from '../errors.ts';
import { patientFetch } from './http.ts';

export interface Endpoint {
  base_url: string;
  api_key?: string;
  request_timeout_s: number;
  max_retries: number;
}

/** How vLLM, OpenAI, llama.cpp, Gemini and Anthropic each say it. None has a status of its own for it. */
const CONTEXT_FULL =
  /context[ _](length|size|window)|maximum model length|max_model_len|input token count.*exceeds|prompt is too long/i;
const MAX_WAIT_S = 300;

/** An OpenAI-compatible server. Whatever goes wrong comes out as an `Outage` or a `FatalError`, never as a reply. */
export class Api {
  readonly #client: OpenAI;
  readonly #endpoint: Endpoint;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#client = new OpenAI({
      baseURL: endpoint.base_url,
      // Left undefined, these would be read from the environment and sent to a server that they are not meant for.
      apiKey: endpoint.api_key ?? 'none',
      organization: null,
      project: null,
      timeout: Math.ceil(endpoint.request_timeout_s * 1000),
      maxRetries: 0,
      fetch: patientFetch,
    });
  }

  /** Undefined if the context is full. `seconds` is the time of the try that succeeded. */
  async call<T>(request: (client: OpenAI, signal: AbortSignal) => Promise<T>, signal: AbortSignal) {
    for (let failures = 0; ; failures++) {
      signal.throwIfAborted();
      const started = performance.now();
      // The client's own timeout ends at the headers, and it never removes its listener from a signal.
      const attempt = new AbortController();
      const abort = () => attempt.abort();
      const timer = setTimeout(abort, this.#client.timeout);
      signal.addEventListener('abort', abort);
      let failure: unknown;
      try {
        return { value: await request(this.#client, attempt.signal), seconds: (performance.now() - started) / 1000 };
      } catch (error) {
        failure = attempt.signal.aborted ? new Error(`no reply in ${this.#endpoint.request_timeout_s} s`) : error;
      } finally {
        clearTimeout(timer);
        signal.removeEventListener('abort', abort);
      }
      signal.throwIfAborted();
      const { status = 0, code, headers } = failure instanceof APIError ? failure : ({} as Partial<APIError>);
      const message = this.#describe(failure);
      if ([401, 402, 403, 404].includes(status) || code === 'insufficient_quota') throw new FatalError(message);
      const isRefusal = status >= 400 && status < 500 && ![408, 409, 429].includes(status);
      if (isRefusal && CONTEXT_FULL.test(`${code} ${message}`)) return undefined;
      if (isRefusal || failures >= this.#endpoint.max_retries) throw new Outage('model', message);
      const wait_s = retryAfter(headers?.get('retry-after')) ?? 2 ** failures * (0.5 + Math.random() / 2);
      await sleep(Math.min(wait_s, MAX_WAIT_S) * 1000, undefined, { signal });
    }
  }

  #describe(failure: unknown): string {
    const { base_url, api_key } = this.#endpoint;
    let root = failure;
    while (root instanceof Error && root.cause) root = root.cause;
    const message = `The model server at ${base_url} failed: ${messageOf(root) || messageOf(failure)}`;
    // Some servers quote the key that they reject.
    return (api_key ? message.replaceAll(api_key, '[key]') : message).slice(0, 2000);
  }
}

/** The header holds seconds or a date. */
function retryAfter(header: string | null | undefined): number | undefined {
  const seconds = header ? Number(header) || (Date.parse(header) - Date.now()) / 1000 : Number.NaN;
  return seconds > 0 ? seconds : undefined;
}
