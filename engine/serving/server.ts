import { isRecord } from '../collections.ts';
import { messageOf } from '../errors.ts';
import { patientFetch } from '../models/http.ts';
import { parseObject } from '../models/model.ts';

/** A server of ours answered with an error. */
export class StatusError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** The learner, or one vLLM replica. */
export interface Server {
  url: string;
  token: string;
  signal: AbortSignal;
}

/** A `POST` of `body` as JSON, or without one a `GET`. It waits for as long as the signal allows. */
export async function ask<T>({ url, token, signal }: Server, path: string, body?: object): Promise<T> {
  const response = await patientFetch(url + path, {
    method: body ? 'POST' : 'GET',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
    body: body && JSON.stringify(body),
    signal,
  }).catch((error) => {
    signal.throwIfAborted();
    // Its own message is only "fetch failed".
    throw new Error(`no answer from ${url}: ${messageOf(error.cause ?? error)}`);
  });
  const text = await response.text();
  const reply = parseObject(text);
  if (response.ok) return reply as T;
  const said = isRecord(reply.error) ? reply.error.message : reply.error;
  throw new StatusError(response.status, String(said ?? (text || `status ${response.status}`)).slice(0, 2000));
}
