import { setTimeout as sleep } from 'node:timers/promises';
import { AccessError, messageOf, Outage } from '../errors.ts';
import { requestJson, StatusError } from './http.ts';

export interface Endpoint {
  base_url: string;
  api_key?: string;
  request_timeout_s: number;
  max_retries: number;
}

/** No server has a status of its own for a full context, and each words it differently. */
const CONTEXT_FULL =
  /context[ _]?(length|size|window|limit)|maximum (model|input) length|max_model_len|input token.{0,40}exceed|(prompt|input) (is )?too long/i;
/** Gemini's bad key and Anthropic's spent credit come as 400. A spent budget elsewhere is a 429 that no wait mends. */
const NO_ACCESS =
  /API_KEY_INVALID|valid API key|API key expired|credit balance is too low|insufficient_quota|budget_exceeded/;
const MAX_WAIT_S = 300;

/** The server will not take what is in this request. */
export class Refusal extends Outage {}

/** vLLM and SGLang refuse a prompt that fits, if the longest reply allowed would not fit after it. */
export const blamesReplyLimit = (error: unknown): boolean =>
  error instanceof StatusError &&
  error.status === 400 &&
  CONTEXT_FULL.test(error.message) &&
  /max_(completion_)?tokens|requested [1-9]\d* output tokens|(in|for) the completion/.test(error.message);

/** Sends one request, to a path under the API's root. */
export type Post = <T>(path: string, body: object) => Promise<T>;

/** An OpenAI-compatible server. Whatever goes wrong comes out as an `Outage` or an `AccessError`, never as a reply. */
export class Api {
  readonly #endpoint: Endpoint;

  constructor(endpoint: Endpoint) {
    this.#endpoint = { ...endpoint, base_url: endpoint.base_url.replace(/\/$/, '') };
  }

  /** Undefined if the context is full. `seconds` is the time of the try that succeeded. */
  async call<T>(request: (post: Post) => Promise<T>, signal: AbortSignal) {
    const { base_url, api_key = 'none', request_timeout_s, max_retries } = this.#endpoint;
    for (let failures = 0; ; failures++) {
      signal.throwIfAborted();
      const started = performance.now();
      const attempt = new AbortController();
      const abort = () => attempt.abort();
      const timer = setTimeout(abort, request_timeout_s * 1000);
      const post: Post = (path, body) => requestJson(base_url + path, api_key, attempt.signal, body);
      signal.addEventListener('abort', abort);
      let failure: unknown;
      try {
        return { value: await request(post), seconds: (performance.now() - started) / 1000 };
      } catch (error) {
        failure = attempt.signal.aborted ? new Error(`no reply in ${request_timeout_s} s`) : error;
      } finally {
        clearTimeout(timer);
        signal.removeEventListener('abort', abort);
      }
      signal.throwIfAborted();
      const { status = 0, codes, headers = {} } = failure instanceof StatusError ? failure : {};
      const message = this.#describe(failure);
      const said = `${codes} ${message}`;
      if ([401, 402, 403, 404].includes(status) || NO_ACCESS.test(said)) throw new AccessError(message);
      const isRefusal = status >= 400 && status < 500 && ![408, 409, 429].includes(status);
      if (isRefusal && CONTEXT_FULL.test(said)) return undefined;
      if ([400, 413, 422].includes(status)) throw new Refusal('model', message);
      if (isRefusal || failures >= max_retries) throw new Outage('model', message);
      const wait_s = retryAfter(headers) ?? 2 ** failures * (0.5 + Math.random() / 2);
      // An abort is thrown above, with its own reason.
      await sleep(Math.min(wait_s, MAX_WAIT_S) * 1000, undefined, { signal }).catch(() => {});
    }
  }

  #describe(failure: unknown): string {
    const { base_url, api_key } = this.#endpoint;
    // A host with several addresses gives an error for each, and none of its own.
    const reason = messageOf(failure instanceof AggregateError ? failure.errors[0] : failure);
    const status = failure instanceof StatusError ? `${failure.status} ` : '';
    const message = `The model server at ${base_url} failed: ${status}${reason}`;
    // Some servers quote the key that they reject.
    return (api_key ? message.replaceAll(api_key, '[key]') : message).slice(0, 2000);
  }
}

/** In seconds. The standard header holds seconds or a date, and OpenAI sends a finer one beside it. */
function retryAfter(headers: StatusError['headers']): number | undefined {
  const header = String(headers['retry-after']);
  const seconds =
    Number(headers['retry-after-ms']) / 1000 || Number(header) || (Date.parse(header) - Date.now()) / 1000;
  return seconds > 0 ? seconds : undefined;
}
