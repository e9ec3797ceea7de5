import { Agent, fetch } from 'undici';

// Node's own fetch gives up after 300 s without headers, and a long reply or training step takes more.
const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 });

/** A fetch with no time limit but its signal's. */
export const patientFetch = ((url, init) =>
  fetch(url as string, { ...(init as object), dispatcher }) as Promise<unknown>) as typeof globalThis.fetch;
