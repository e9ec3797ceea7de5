import { messageOf } from '../errors.ts';
import { requestJson, StatusError } from '../models/http.ts';

/** The learner, or one vLLM replica. */
export interface Server {
  url: string;
  token: string;
  signal: AbortSignal;
}

export const ask = <T>({ url, token, signal }: Server, path: string, body?: object): Promise<T> =>
  requestJson<T>(url + path, token, signal, body).catch((error) => {
    signal.throwIfAborted();
    throw error instanceof StatusError ? error : new Error(`no answer from ${url}: ${messageOf(error)}`);
  });
