import { setTimeout as sleep } from 'node:timers/promises';
import OpenAI, { APIError } from 'openai';
import { isRecord } from '../collections.ts';
import { AccessError, messageOf, Outage } from '../errors.ts';
import { patientFetch } from './http.ts';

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
  error instanceof APIError &&
  error.status === 400 &&
  CONTEXT_FULL.test(error.message) &&
  /max_(completion_)?tokens|requested [1-9]\d* output tokens|(in|for) the completion/.test(error.message);

class Client extends OpenAI {
  /** The library reads only `{ error }`. Gemini puts that in a list, and SGLang and FastAPI send the fields bare. */
  protected override makeStatusError(status: number, body: object, text: string | undefined, headers: Headers) {
    const fields: unknown = Array.isArray(body) ? body[0] : body;
    return super.makeStatusError(status, isRecord(fields) && fields.error ? fields : { error: fields }, text, headers);
  }
}

/** An OpenAI-compatible server. Whatever goes wrong comes out as an `Outage` or an `AccessError`, never as a reply. */
export class Api {
  readonly #client: OpenAI;
  readonly #endpoint: Endpoint;

  constructor(endpoint: Endpoint) {
    this.#endpoint = endpoint;
    this.#client = new Client({
      baseURL: endpoint.base_url,
      // Left undefined, these would be read from the environment and sent to a server that they are not meant for.
      apiKey: endpoint.api_key ?? 'none',
      organization: null,
      project: null,
      defaultHeaders: {
        ...Object.fromEntries(ambientHeaders().map((name) => [name.toLowerCase(), null])),
        authorization: `Bearer ${endpoint.api_key ?? 'none'}`,
      },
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
      const { status = 0, code, type, headers } = failure instanceof APIError ? failure : ({} as Partial<APIError>);
      const message = this.#describe(failure);
      const said = `${code} ${type} ${message}`;
      if ([401, 402, 403, 404].includes(status) || NO_ACCESS.test(said)) throw new AccessError(message);
      const isRefusal = status >= 400 && status < 500 && ![408, 409, 429].includes(status);
      if (isRefusal && CONTEXT_FULL.test(said)) return undefined;
      if ([400, 413, 422].includes(status)) throw new Refusal('model', message);
      if (isRefusal || failures >= this.#endpoint.max_retries) throw new Outage('model', message);
      const wait_s = retryAfter(headers) ?? 2 ** failures * (0.5 + Math.random() / 2);
      // An abort is thrown above, with its own reason.
      await sleep(Math.min(wait_s, MAX_WAIT_S) * 1000, undefined, { signal }).catch(() => {});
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

/** The library adds the headers in this variable to every request, whatever the server. They are often credentials. */
const ambientHeaders = (): string[] =>
  [...(process.env.OPENAI_CUSTOM_HEADERS ?? '').matchAll(/^([^:\n]+):/gm)].map(([, name = '']) => name.trim());

/** In seconds. The standard header holds seconds or a date, and OpenAI sends a finer one beside it. */
function retryAfter(headers: Headers | undefined): number | undefined {
  const header = headers?.get('retry-after') ?? '';
  const seconds =
    Number(headers?.get('retry-after-ms')) / 1000 || Number(header) || (Date.parse(header) - Date.now()) / 1000;
  return seconds > 0 ? seconds : undefined;
}
