import { addAbortListener } from 'node:events';
import { appendFile } from 'node:fs/promises';
import pLimit from 'p-limit';
import { FatalError } from '../errors.ts';
import { jsonLine, writeJsonLines } from '../json-lines.ts';
import { Random } from '../random.ts';
import type { ModelServers } from '../serving/model-servers.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import type { Tracker } from '../tracking/run.ts';
import type { Checkpoints } from './checkpoints.ts';
import { type Collapse, findCollapse } from './collapse.ts';
import type { StepMetrics } from './history.ts';
import { openPlayground } from './playground.ts';
import { rateShare } from './schedule.ts';
import type { Timeline } from './timeline.ts';
import type { BatchSource, Method, Training } from './training.ts';
import { learn } from './updates.ts';
import { validate } from './validation.ts';

export interface Course {
  training: Training;
  method: Method;
  /** Whether a longer run may go on from its last step. */
  isContinuable: boolean;
  timeline: Timeline;
  checkpoints: Checkpoints;
  tracker: Tracker;
  context: StageContext;
}

/** A checkpoint is written as often as keeps its cost under this share of the time: every step, for a tiny model. */
const CHECKPOINT_TIME_SHARE = 0.05;

const running = new Set<Trainer>();

/** Resolves once every training stage in this process has saved its latest step. */
export async function checkpointRunningStages(): Promise<void> {
  await Promise.all([...running].map((trainer) => trainer.checkpoint()));
}

/** The training loop, for as long as one learner lives. */
export class Trainer {
  readonly #course: Course;
  readonly #servers: ModelServers;
  readonly #source: BatchSource;
  readonly #work: WorkContext;
  readonly #history: StepMetrics[];
  /** A checkpoint must not fall between the updates of one step. */
  readonly #alone = pLimit(1);
  /** Stays set if a step fails part of the way, after which the weights are those of no step. */
  #isMidStep = false;
  #checkpointDue = 0;

  /** `history` has the steps that the learner's weights hold, and grows with them. */
  constructor(course: Course, servers: ModelServers, source: BatchSource, history: StepMetrics[], work: WorkContext) {
    this.#course = course;
    this.#servers = servers;
    this.#source = source;
    this.#history = history;
    this.#work = work;
  }

  /** Trains to the last step, or to a collapse. */
  async run(): Promise<Collapse | undefined> {
    const { method, checkpoints, tracker } = this.#course;
    const { steps } = this.#source;
    const history = this.#history;
    const log = this.#work.logPath('metrics.jsonl');
    running.add(this);
    // If this fails, the job ends with the checkpoint before.
    using _ = addAbortListener(this.#servers.ending, () => this.checkpoint().catch(() => {}));
    try {
      this.#work.emit({ event: 'step', step: history.length, steps, metrics: {} });
      if (this.#needsValidation()) await this.#validate();
      await writeJsonLines(log, history);

      while (history.length < steps) {
        const metrics = await this.#step();
        const collapse = method.collapse && findCollapse(history, method.collapse);
        const isKept = metrics.step === steps || checkpoints.isDue(metrics.step) || this.#needsValidation();
        if (!collapse && (isKept || performance.now() >= this.#checkpointDue)) {
          await this.checkpoint();
          if (this.#needsValidation()) await this.#validate();
          await checkpoints.prune();
        }
        await appendFile(log, jsonLine(metrics));
        tracker.log(metrics.step, metrics);
        this.#work.emit({ event: 'step', step: metrics.step, steps, metrics });
        if (collapse) return collapse;
      }
      return undefined;
    } finally {
      running.delete(this);
      // A checkpoint that was asked for from outside ends before the learner does.
      await this.#alone(() => {});
    }
  }

  checkpoint(): Promise<void> {
    return this.#alone(async () => {
      const { checkpoints, isContinuable } = this.#course;
      const step = this.#history.length;
      if (step === 0 || this.#isMidStep || checkpoints.steps.includes(step)) return;
      const started = performance.now();
      await checkpoints.save(this.#servers.learner, this.#history, {
        optimizer: isContinuable || step < this.#source.steps,
      });
      await this.#source.settled?.(step);
      this.#checkpointDue = started + (performance.now() - started) / CHECKPOINT_TIME_SHARE;
    });
  }

  async #step(): Promise<StepMetrics> {
    const { training, method, timeline, context } = this.#course;
    const { optimizer } = training;
    const step = this.#history.length + 1;
    const asked = performance.now();
    const batch = await this.#source.batch(step);
    const waiting_seconds = (performance.now() - asked) / 1000;
    const share = rateShare(optimizer, step, this.#source.steps);

    const metrics = await this.#alone(async () => {
      this.#isMidStep = true;
      const learned = await learn(batch, {
        learner: this.#servers.learner,
        objective: method.objective,
        optimizer,
        rateShare: share,
        random: new Random(context.seed, step),
        workspace: timeline.workspace,
      });
      await this.#checkMismatch(step, learned.logprob_diff_mean);
      const row = {
        step,
        learning_rate: optimizer.learning_rate * share,
        waiting_seconds,
        ...batch.metrics,
        ...learned,
      };
      this.#history.push(row);
      this.#isMidStep = false;
      return row;
    });
    if (method.solver) await this.#servers.updateSamplers();
    return metrics;
  }

  async #checkMismatch(step: number, mismatch = 0): Promise<void> {
    const limit = this.#course.method.max_logprob_mismatch ?? Number.POSITIVE_INFINITY;
    if (mismatch <= limit) return;
    // The sampler is in no key, so a run with a mended one would find these episodes and fail on them again.
    await this.#source.discard?.(step);
    throw new FatalError(
      `At step ${step}, sampled and trained logprobs differ by ${mismatch.toPrecision(2)} on average, over ` +
        `max_logprob_mismatch (${limit}). The sampler has other weights or computes them differently, ` +
        'or the policy moves too fast for async_steps.',
    );
  }

  #needsValidation(): boolean {
    const { validation } = this.#course.training;
    const last = this.#history.at(-1);
    if (!validation || !last || 'validation_reward' in last) return false;
    return last.step % validation.every === 0 || last.step === this.#source.steps;
  }

  /** The learner waits, so that the score is of one set of weights. Rollouts go on. */
  async #validate(): Promise<void> {
    const { training, method, timeline, checkpoints, context } = this.#course;
    const { validation } = training;
    const last = this.#history.at(-1);
    if (!validation || !last) return;
    if (!method.solver) await this.#servers.updateSamplers();
    const ground = await openPlayground(validation.solver, this.#servers.model, context, this.#work);
    await timeline.add('validation', last.step, (folder) => validate(validation, ground, folder, context));
    Object.assign(last, await checkpoints.validation(last.step));
  }
}
