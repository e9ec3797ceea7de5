import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { AccessError, FatalError, messageOf } from '../errors.ts';
import { experimentSpec } from './beaker-spec.ts';
import { scheduled } from './scheduled.ts';

const REQUEST_TIMEOUT_MS = 60_000;
const RETRY_WAITS_MS = [500, 2000];
/** It comes as a 409, like a name that is taken. */
const TRY_AGAIN = 'a retryable database conflict occurred';

interface JobStatus {
  exited?: string;
  failed?: string;
  finalized?: string;
  canceled?: string;
  canceledFor?: string;
  exitCode?: number;
  message?: string;
}

interface Experiment {
  id: string;
  canceled?: string;
  canceledFor?: string;
  jobs?: { status: JobStatus }[] | null;
}

/** One experiment, through the REST API. */
export const beaker = scheduled(async ({ settings }) => {
  const site = settings.beaker ?? assert.fail('The schema requires gpus.beaker.');
  const user = (await found<{ name: string }>('user')).name;
  // An experiment's name is unique among its author's.
  const experiment = (idOrName: string) => request<Experiment>('GET', `experiments/${encodeURIComponent(idOrName)}`);
  const cancel = async (id: string) => void (await request('PUT', `experiments/${id}/stop`, { absent: [404, 409] }));

  return {
    async find(name) {
      const holder = await experiment(`${user}/${name}`);
      return holder && !howEnded(holder) ? holder.id : undefined;
    },

    async submit(submission) {
      const { name } = submission;
      const body = experimentSpec(site, submission, settings.start_timeout_s);
      const workspace = await found<{ id: string }>(`workspaces/${encodeURIComponent(site.workspace)}`);
      const earlier = await experiment(`${user}/${name}`);
      if (earlier) {
        // Some of its replicas may live on. It keeps its logs, and gives up its name.
        await cancel(earlier.id);
        await request('PATCH', `experiments/${earlier.id}`, { body: { name: `${name}-${earlier.id}` } });
      }
      const path = `workspaces/${workspace.id}/experiments?name=${name}`;
      return ((await request<Experiment>('POST', path, { body, absent: [] })) as Experiment).id;
    },

    async ended(id) {
      const current = await experiment(id);
      return current ? howEnded(current) : 'its experiment was deleted';
    },
    cancel,
  };
});

/** A time that has not come yet is left out, or is in the year 1. */
const isSet = (time: string | undefined) => Boolean(time && !time.startsWith('0001-'));

/** The end of any replica is the end of the job. */
function howEnded({ canceled, canceledFor, jobs }: Experiment): string | undefined {
  const over = (jobs ?? [])
    .map(({ status }) => status)
    .filter((status) => [status.exited, status.failed, status.finalized, status.canceled].some(isSet));
  // The replica that was not merely cancelled tells why the others were.
  const cause = over.find((status) => !isSet(status.canceled)) ?? over[0];
  if (cause) return cause.canceledFor || cause.message || `it exited with status ${cause.exitCode ?? 'unknown'}`;
  return isSet(canceled) ? canceledFor || 'it was stopped' : undefined;
}

const found = async <T>(path: string) => (await request<T>('GET', path, { absent: [] })) as T;

/** Undefined for the `absent` statuses. It takes no signal, because a cancelled stage still has its job to stop. */
async function request<T>(
  method: string,
  path: string,
  { body, absent = [404] }: { body?: object; absent?: number[] } = {},
): Promise<T | undefined> {
  const token = process.env.BEAKER_TOKEN?.trim();
  if (!token) throw new AccessError('The launcher "beaker" needs the environment variable BEAKER_TOKEN on the worker.');
  const root = (process.env.BEAKER_ADDR || 'https://beaker.org').replace(/\/+$/, '');

  for (let failures = 0; ; failures++) {
    const { status, text } = await fetch(`${root}/api/v3/${path}`, {
      method,
      headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    })
      .then(async (response) => ({ status: response.status, text: await response.text() }))
      .catch((error) => ({ status: 0, text: messageOf(error.cause ?? error) }));
    if (status >= 200 && status < 300) return text ? JSON.parse(text) : undefined;
    const wasRolledBack = text.includes(TRY_AGAIN);
    if (absent.includes(status) && !wasRolledBack) return undefined;

    const message = `Beaker failed to ${method} ${decodeURIComponent(path)}: ${status || ''} ${text.slice(0, 500)}`;
    if (status === 401 || status === 403) throw new AccessError(message);
    const isTaken = status === 409 || text.includes('already in use');
    if (status >= 400 && status < 500 && ![408, 429].includes(status) && !isTaken) throw new FatalError(message);
    // A POST whose reply was lost may have worked, and the stage's next try will then find its experiment.
    const wait = RETRY_WAITS_MS[failures];
    if (wait === undefined || (method === 'POST' && !wasRolledBack)) throw new Error(message);
    await sleep(wait);
  }
}
