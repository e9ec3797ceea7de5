import { Agent, type Dispatcher, interceptors, request } from 'undici';
import { isRecord } from '../collections.ts';

// A long reply or training step takes more than the default 300 s. Some hosts redirect such a request while it waits.
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 }).compose(
  interceptors.redirect({ maxRedirections: 20 }),
);

const MAX_MESSAGE_CHARS = 4000;

/** A server answered with an error. */
export class StatusError extends Error {
  readonly status: number;
  readonly headers: Dispatcher.ResponseData['headers'];
  /** The server's names for the error, such as `context_length_exceeded`. */
  readonly codes: unknown[];

  constructor({ statusCode, headers }: Dispatcher.ResponseData, text: string) {
    const said = errorIn(text);
    const { message, code, type } = isRecord(said) ? said : { message: said };
    super((typeof message === 'string' ? message : text).slice(0, MAX_MESSAGE_CHARS) || `status ${statusCode}`);
    this.status = statusCode;
    this.headers = headers;
    this.codes = [code, type];
  }
}

/** OpenAI sends `{ error }`. Gemini puts that in a list, and SGLang and FastAPI send the fields bare. */
function errorIn(text: string): unknown {
  try {
    const [fields] = [JSON.parse(text)].flat();
    return fields.error ?? fields;
  } catch {
    return text;
  }
}

/**
 * A `POST` of `body` as JSON, or without one a `GET`, with no time limit but the signal's. It is made on every turn of
 * every episode, and `fetch` would cost twice as much.
 */
export async function requestJson<T>(url: string, token: string, signal: AbortSignal, body?: object): Promise<T> {
  const response = await request(url, {
    method: body ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json', 'user-agent': 'tmax-engine' },
    body: body && JSON.stringify(body),
    dispatcher,
    signal,
  });
  const text = await response.body.text();
  if (response.statusCode >= 300) throw new StatusError(response, text);
  // vLLM's health and weight routes answer with no body.
  return JSON.parse(text || '{}');
}
