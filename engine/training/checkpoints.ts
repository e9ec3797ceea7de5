import assert from 'node:assert';
import { randomUUID } from 'node:crypto';
import { link, mkdir, readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { ignoring } from '../errors.ts';
import type { LearnerClient } from '../serving/learner.ts';
import { OPTIMIZER_FOLDER } from '../serving/protocol.ts';
import { exists, readJson, writeJson } from '../store/store.ts';
import type { StepMetrics } from './history.ts';
import type { Timeline } from './timeline.ts';
import { isBetter, readScores, type Scores, validationMetrics } from './validation.ts';

export interface Retention {
  save_every: number;
  keep_last: number;
  /** A collapse, if it is watched for, is found this many steps after the last healthy one. */
  collapse_window?: number;
  /** The steps that the recipe names. */
  named: number[];
}

/** Beside the model's files. */
const RECORD = 'checkpoint.json';

interface CheckpointRecord {
  /** New for each checkpoint, since two trainings with the same key need not give the same weights. */
  id: string;
  history: StepMetrics[];
}

/** A training run's checkpoints: which to write, which to keep, and which can be gone on from. */
export class Checkpoints {
  readonly #timeline: Timeline;
  readonly #retention: Retention;

  constructor(timeline: Timeline, retention: Retention) {
    this.#timeline = timeline;
    this.#retention = retention;
  }

  /** In order. */
  get steps(): number[] {
    return [...this.#timeline.folders('checkpoint').keys()];
  }

  folder(step: number): string {
    return this.#timeline.folders('checkpoint').get(step) ?? assert.fail(`Step ${step} has no checkpoint.`);
  }

  isDue(step: number): boolean {
    return step % this.#retention.save_every === 0 || this.#retention.named.includes(step);
  }

  /**
   * The kept step up to `limit` that did best in validation; of equal ones, the last. A better one may have been
   * pruned for a step that was later rolled back, or that a shorter run does not reach.
   */
  async best(limit: number): Promise<number | undefined> {
    let best: { step: number; scores: Scores } | undefined;
    for (const step of this.steps.filter((kept) => kept <= limit)) {
      const scores = await this.#scores(step);
      if (scores && !(best && isBetter(best.scores, scores))) best = { step, scores };
    }
    return best?.step;
  }

  /** The last step up to `limit` whose checkpoint has its optimiser state. */
  async lastResumable(limit: number): Promise<number | undefined> {
    for (const step of this.steps.toReversed())
      if (step <= limit && (await exists(join(this.folder(step), OPTIMIZER_FOLDER)))) return step;
    return undefined;
  }

  /** The metrics up to a checkpoint, or to step 0. Its own validation came after it was written. */
  async history(step: number): Promise<StepMetrics[]> {
    if (step === 0) return [];
    const { history } = await this.#record(step);
    return history.with(-1, { ...history.at(-1), ...(await this.validation(step)), step });
  }

  /** The metrics of a step's validation, if it has had one. */
  async validation(step: number): Promise<Record<string, number> | undefined> {
    const scores = await this.#scores(step);
    return scores && validationMetrics(scores);
  }

  async save(learner: LearnerClient, history: StepMetrics[], { optimizer }: { optimizer: boolean }): Promise<void> {
    await this.#timeline.add('checkpoint', history.length, async (dir) => {
      await learner.save(dir, { optimizer });
      await writeJson(join(dir, RECORD), { id: randomUUID(), history } satisfies CheckpointRecord);
    });
  }

  /** The newest stays to resume from, and the last few due ones to roll back to. Of the rest, only weights stay. */
  async prune(): Promise<void> {
    const { save_every, keep_last, collapse_window, named } = this.#retention;
    const { steps } = this;
    const lastMultiples = (count: number, of: number) => steps.filter((step) => step % of === 0).slice(-count);
    // Of two that are a window apart, one is healthy whenever a collapse is found.
    const havens = collapse_window ? lastMultiples(2, Math.ceil(collapse_window / save_every) * save_every) : [];
    const resumable = [...lastMultiples(keep_last, save_every), ...havens, ...steps.slice(-1)];
    const best = await this.best(Number.POSITIVE_INFINITY);
    await this.#timeline.keepOnly('checkpoint', new Set([...resumable, ...named, best ?? 0]));
    await this.dropOptimizers(this.steps.filter((step) => !resumable.includes(step)));
  }

  async dropOptimizers(steps: number[]): Promise<void> {
    for (const step of steps) {
      const optimizer = join(basename(this.folder(step)), OPTIMIZER_FOLDER);
      await this.#timeline.workspace.remove(optimizer).catch(ignoring('ENOENT'));
    }
  }

  /** Gives `target` the model's files as hard links, which take no space and outlive pruning. Returns their id. */
  async export(step: number, target: string): Promise<string> {
    await mkdir(target, { recursive: true });
    for (const name of await readdir(this.folder(step)))
      if (name !== RECORD && name !== OPTIMIZER_FOLDER) await link(join(this.folder(step), name), join(target, name));
    return (await this.#record(step)).id;
  }

  async #scores(step: number): Promise<Scores | undefined> {
    const folder = this.#timeline.folders('validation').get(step);
    return folder === undefined ? undefined : readScores(folder);
  }

  #record(step: number): Promise<CheckpointRecord> {
    return readJson(join(this.folder(step), RECORD));
  }
}
