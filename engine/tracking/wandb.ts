import { setTimeout as sleep } from 'node:timers/promises';
import type { Wandb } from '../../schemas/tracking.ts';
import { TIMED_OUT, within } from '../async.ts';
import { AccessError, FatalError, messageOf } from '../errors.ts';
import { curves, FLUSH_SECONDS, type TrackedRun, type Tracker } from './run.ts';

/** W&B limits the rate of requests, and marks a run that is silent for minutes as crashed. */
const SEND_EVERY_MS = 15_000;
const RETRY_AT_END_MS = 1000;
const REQUEST_TIMEOUT_MS = 60_000;
/** Far below the 10 MB that a request may hold. */
const ROWS_PER_REQUEST = 1000;
/** The statuses after which W&B's own client gives up too. */
const REFUSALS = [400, 401, 403, 404, 409, 410, 413, 422];

const FIND_RUN = `query RunResumeStatus($project: String, $entity: String, $name: String!) {
  model(name: $project, entityName: $entity) {
    bucket(name: $name, missingOk: true) { id historyLineCount historyTail }
  }
}`;
const UPSERT_RUN = `mutation UpsertBucket($id: String, $name: String, $project: String, $entity: String,
    $groupName: String, $displayName: String, $config: JSONString, $tags: [String!]) {
  upsertBucket(input: { id: $id, name: $name, modelName: $project, entityName: $entity,
      groupName: $groupName, displayName: $displayName, config: $config, tags: $tags }) {
    bucket { project { name entity { name } } }
  }
}`;

interface FoundRun {
  model: { bucket: { id: string; historyLineCount: number | null; historyTail: string | null } | null } | null;
}
interface UpsertedRun {
  upsertBucket: { bucket: { project: { name: string; entity: { name: string } } } };
}

interface Row {
  _step: number;
  _timestamp: number;
}

/** What the server holds of a run. */
interface Stream {
  path: string;
  lines: number;
  lastStep: number;
}

/** A run's history can only grow, so a step that is trained twice keeps the values that were sent first. */
export class WandbRun implements Tracker {
  readonly #settings: Wandb;
  readonly #run: TrackedRun;
  readonly #key = process.env.WANDB_API_KEY?.trim();
  readonly #ending = new AbortController();
  readonly #abandoned = new AbortController();
  readonly #sending: Promise<void>;
  #rows: Row[] = [];
  #latest: Row | undefined;
  #exitCode = 1;

  constructor(settings: Wandb, run: TrackedRun) {
    if (!this.#key) throw new AccessError('tracking.wandb needs the environment variable WANDB_API_KEY on the worker.');
    this.#settings = settings;
    this.#run = run;
    for (const metrics of run.history) this.log(metrics.step ?? 0, metrics);
    this.#sending = this.#keepSending();
  }

  log(step: number, metrics: Record<string, number>): void {
    while ((this.#rows.at(-1)?._step ?? -1) >= step) this.#rows.pop();
    this.#latest = { ...Object.fromEntries(curves(metrics)), _step: step, _timestamp: Date.now() / 1000 };
    this.#rows.push(this.#latest);
  }

  succeeded(): void {
    this.#exitCode = 0;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#ending.abort();
    if ((await within(FLUSH_SECONDS, this.#sending)) !== TIMED_OUT) return;
    this.#abandoned.abort();
    this.#run.warn(`Weights & Biases did not get the last ${this.#rows.length} steps. They are in metrics.jsonl.`);
  }

  async #keepSending(): Promise<void> {
    let stream: Stream | undefined;
    let failing = false;
    while (!this.#abandoned.signal.aborted) {
      const ending = this.#ending.signal.aborted;
      try {
        stream ??= await this.#connect();
        await this.#send(stream);
        if (ending) return void (await this.#post(stream.path, { complete: true, exitcode: this.#exitCode }));
        failing = false;
      } catch (error) {
        if (this.#abandoned.signal.aborted) return;
        if (error instanceof FatalError) return this.#run.warn(`Weights & Biases gets no more steps: ${error.message}`);
        if (!failing) this.#run.warn(`Weights & Biases will get its steps later: ${messageOf(error)}`);
        failing = true;
        // The request may have arrived all the same, so only the server knows what it holds.
        stream = undefined;
      }
      const { signal } = ending ? this.#abandoned : this.#ending;
      await sleep(ending ? RETRY_AT_END_MS : SEND_EVERY_MS, undefined, { signal }).catch(() => {});
    }
  }

  async #connect(): Promise<Stream> {
    const { project, entity, group, tags } = this.#settings;
    const address = { project, entity, name: this.#run.id };
    const found = (await this.#graphql<FoundRun>(FIND_RUN, address)).model?.bucket;
    const config = Object.fromEntries(Object.entries(this.#run.config).map(([key, value]) => [key, { value }]));
    const { upsertBucket } = await this.#graphql<UpsertedRun>(UPSERT_RUN, {
      ...address,
      config: JSON.stringify(config),
      // A name or tag that was edited on the site survives a resume.
      ...(found ? { id: found.id } : { displayName: this.#run.name, groupName: group, tags }),
    });
    const home = upsertBucket.bucket.project;
    const tail: string[] = JSON.parse(found?.historyTail ?? '[]');
    return {
      path: `files/${[home.entity.name, home.name, this.#run.id].map(encodeURIComponent).join('/')}/file_stream`,
      lines: found?.historyLineCount ?? 0,
      lastStep: JSON.parse(tail.at(-1) ?? '{}')._step ?? -1,
    };
  }

  /** With no rows to send, the request is a heartbeat. */
  async #send(stream: Stream): Promise<void> {
    const file = (offset: number, rows: Row[]) => ({ offset, content: rows.map((row) => JSON.stringify(row)) });
    const forgetSent = () => {
      this.#rows = this.#rows.filter((row) => row._step > stream.lastStep);
    };
    let rows: Row[];
    forgetSent();
    do {
      rows = this.#rows.slice(0, ROWS_PER_REQUEST);
      await this.#post(stream.path, {
        files: {
          ...(rows.length > 0 && { 'wandb-history.jsonl': file(stream.lines, rows) }),
          ...(this.#latest && { 'wandb-summary.json': file(0, [this.#latest]) }),
        },
      });
      stream.lines += rows.length;
      stream.lastStep = rows.at(-1)?._step ?? stream.lastStep;
      forgetSent();
    } while (rows.length === ROWS_PER_REQUEST);
  }

  async #graphql<T>(query: string, variables: object): Promise<T> {
    const reply: { data: T; errors?: { message: string }[] } = JSON.parse(
      await this.#post('graphql', { query, variables }),
    );
    if (reply.errors?.length) throw new Error(reply.errors.map(({ message }) => message).join('; '));
    return reply.data;
  }

  async #post(path: string, body: object): Promise<string> {
    const root = (process.env.WANDB_BASE_URL || 'https://api.wandb.ai').replace(/\/+$/, '');
    const response = await fetch(`${root}/${path}`, {
      method: 'POST',
      headers: {
        authorization: `Basic ${Buffer.from(`api:${this.#key}`).toString('base64')}`,
        'content-type': 'application/json',
      },
      body: JSON.stringify(body),
      signal: AbortSignal.any([this.#abandoned.signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]),
    });
    const text = await response.text();
    if (response.ok) return text;
    const Failure = REFUSALS.includes(response.status) ? FatalError : Error;
    throw new Failure(`status ${response.status}: ${text.slice(0, 300)}`);
  }
}
