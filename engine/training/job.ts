import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import { handoverRoute } from '../open-instruct/route.ts';
import { type Job, type StageContext, sandboxIdentity } from '../stages/stage.ts';
import { column, type StepMetrics } from './history.ts';
import { gatherResult, resultRef } from './result.ts';
import { isOpenEnded } from './schedule.ts';
import type { Method, Route, Training } from './training.ts';

/** Raise it when the same batches would give different weights. */
const VERSION = 1;

/** A job with one item: the trained weights. */
export function trainingJob(training: Training, method: Method, context: StageContext): Job {
  const { store } = context;
  const { handover, played = [], demonstrated = [], curve } = method;
  const start = locateWeights(training.model, context);
  const { key, train, count } = handover
    ? handoverRoute(handover, start.id, training, method, context)
    : builtInRoute(start.id, training, method, context);
  const summarize = async (history: StepMetrics[]) => {
    const values = column(history, curve.column);
    return { ...(await count(history)), [`first_${curve.name}`]: values[0], [`last_${curve.name}`]: values.at(-1) };
  };
  return {
    identity: { result: key },
    work: () => [{ resource: 'gpus', unit: 'model', items: [resultRef(key)], perform: (_, work) => train(work) }],
    finish() {
      const digests = [...start.trained_on, ...played.map(({ digest }) => digest), ...demonstrated];
      return gatherResult(store, key, [...new Set(digests)], summarize);
    },
  };
}

function builtInRoute(start: string, training: Training, method: Method, context: StageContext): Route {
  const { store, seed, generation } = context;
  const { optimizer } = training;
  const { identity, objective, steps, collapse, played = [], count } = method;
  const isContinuable = steps !== undefined && isOpenEnded(optimizer);
  const validation = validationIdentity(training, context);
  const lineage = keyOf({
    ...{ VERSION, seed, generation, identity, objective, optimizer, start, validation },
    steps: isContinuable ? undefined : steps,
  });
  const result = keyOf({ lineage, steps, collapse });
  return {
    key: result,
    async train(work) {
      await work.openSandbox.check(store, [...played, ...(validation?.tasks ?? [])]);
      const { train } = await import('./course.ts');
      await train(training, method, { result, lineage, isContinuable }, context, work);
    },
    count,
  };
}

/** It decides which checkpoints are kept, so another one cannot be applied to a finished run. */
function validationIdentity({ validation }: Training, { input, sandbox }: StageContext) {
  if (!validation) return undefined;
  const tasks = input(validation.tasks).tasks ?? [];
  if (tasks.length === 0) throw new FatalError('There are no tasks to validate on.');
  return { ...validation, tasks, sandbox: sandboxIdentity(sandbox) };
}
