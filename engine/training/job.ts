import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import { handoverJob } from '../open-instruct/job.ts';
import { type Job, type StageContext, sandboxIdentity } from '../stages/stage.ts';
import { gatherResult, resultRef } from './result.ts';
import { isOpenEnded } from './schedule.ts';
import type { Method, Training } from './training.ts';

/** Raise it when the same batches would give different weights. */
const VERSION = 1;

/** A job with one item: the trained weights. */
export function trainingJob(training: Training, method: Method, context: StageContext): Job {
  if (method.handover) return handoverJob(method.handover, training, method, context);
  const { store, seed, generation } = context;
  const { optimizer } = training;
  const { identity, objective, steps, collapse, max_logprob_mismatch } = method;
  const start = locateWeights(training.model, context);
  const isContinuable = steps !== undefined && isOpenEnded(optimizer);
  const validation = validationIdentity(training, context);
  const lineage = keyOf({
    ...{ VERSION, seed, generation, identity, objective, optimizer },
    start: start.id,
    validation,
    steps: isContinuable ? undefined : steps,
  });
  const result = keyOf({ lineage, steps, collapse, max_logprob_mismatch });
  return {
    identity: { result },
    work: () => [
      {
        resource: 'gpus',
        unit: 'model',
        items: [resultRef(result)],
        async perform(_, work) {
          await work.openSandbox.check(store, [...(method.played ?? []), ...(validation?.tasks ?? [])]);
          await (await import('./course.ts')).train(
            training,
            method,
            { result, lineage, isContinuable },
            context,
            work,
          );
        },
      },
    ],
    finish: () => gatherResult(store, result, [...new Set([...start.trained_on, ...method.tasks])], method.summarize),
  };
}

/** It decides which checkpoints are kept, so another one cannot be applied to a finished run. */
function validationIdentity({ validation }: Training, { input, sandbox }: StageContext) {
  if (!validation) return undefined;
  const tasks = input(validation.tasks).tasks ?? [];
  if (tasks.length === 0) throw new FatalError('There are no tasks to validate on.');
  return { ...validation, tasks, sandbox: sandboxIdentity(sandbox) };
}
