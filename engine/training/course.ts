import { join } from 'node:path';
import { contextTokens } from '../agent/solver.ts';
import { FatalError, isExplained, messageOf } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import { ModelServers } from '../serving/model-servers.ts';
import type { WeightsOptions } from '../serving/processes.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { writeJson } from '../store/store.ts';
import { openTracker } from '../tracking/tracker.ts';
import type { Checkpoints } from './checkpoints.ts';
import { claim, type Keys } from './claim.ts';
import type { Collapse } from './collapse.ts';
import { commitResult } from './result.ts';
import { type Course, Trainer } from './trainer.ts';
import type { Method, Training } from './training.ts';

/** Takes a training stage from its last checkpoint to its result, through any rollbacks. */
export async function train(
  training: Training,
  method: Method,
  keys: Keys,
  context: StageContext,
  work: WorkContext,
): Promise<void> {
  const { store } = context;
  await method.prepare?.(work);
  await using claimed = await claim(training, method, keys, context, work);
  const { key, workspace, timeline, checkpoints } = claimed;
  // So that `tmax view` finds the episodes of a stage that has no result yet.
  await writeJson(work.logPath('workspace.json'), workspace);
  await using tracker = await openTracker(training.tracking, {
    id: keyOf([await store.id(), workspace]),
    name: context.title,
    config: { ...training.optimizer, ...method.objective, steps: method.steps, seed: context.seed },
    folder: store.path('tensorboard'),
    history: await checkpoints.history(resumePoint(checkpoints, method)),
    warn: (detail) => work.emit({ event: 'note', detail }),
  });
  const course = { training, method, isContinuable: keys.isContinuable, timeline, checkpoints, tracker, context };

  const { history, collapse } = await trainThroughCrashes(course, key, work);
  const step =
    (await checkpoints.best(history.length)) ??
    checkpoints.steps.findLast((kept) => kept <= (collapse?.healthy_step ?? history.length));
  if (step === undefined) {
    throw new FatalError(
      `Training collapsed before its first kept checkpoint: ${collapse?.reason}. ` +
        'Set collapse.action to ignore to go on, or lower save_every and train again with --fresh.',
    );
  }
  await commitResult(store, keys.result, checkpoints, {
    step,
    history,
    collapse,
    rollbacks: timeline.rollbacks,
    workspace,
  });
  if (!keys.isContinuable && !collapse) await checkpoints.dropOptimizers(checkpoints.steps);
  tracker.succeeded();
}

const resumePoint = (checkpoints: Checkpoints, { steps = Number.POSITIVE_INFINITY }: Method): number =>
  checkpoints.steps.findLast((step) => step <= steps) ?? 0;

/** A run of days may meet any number of crashes, so one that follows a new checkpoint uses up none of its tries. */
async function trainThroughCrashes(course: Course, name: string, work: WorkContext) {
  const { timeline, checkpoints } = course;
  const progress = () => `${timeline.rollbacks} ${checkpoints.steps.at(-1)}`;
  for (;;) {
    const before = progress();
    try {
      return await trainOn(course, name, work);
    } catch (error) {
      if (work.signal.aborted) throw error;
      // Being taken over shows as any error at all, and another try would take the workspace back. This says so.
      await timeline.workspace.list();
      if (isExplained(error) || progress() === before) throw error;
      work.emit({ event: 'retry', detail: messageOf(error) });
    }
  }
}

async function trainOn(course: Course, name: string, work: WorkContext) {
  const { training, method, timeline, checkpoints, context } = course;
  const historySoFar = () => checkpoints.history(resumePoint(checkpoints, method));
  let history = await historySoFar();
  const isScored = !training.validation || 'validation_reward' in (history.at(-1) ?? {});
  if (history.length === method.steps && isScored) return { history };

  const solvers = [method.solver, training.validation?.solver].filter((solver) => solver !== undefined);
  await using servers = await ModelServers.start(
    { name, trains: true, samples: solvers.length > 0 && { context_tokens: contextTokens(solvers) } },
    await weightsAt(history.length, course, work),
    { ...context, ...work },
  );
  for (const detail of servers.learner.status.warnings) work.emit({ event: 'note', detail });
  const served = { ...work, signal: servers.signal };
  const run = async () => {
    await using source = await method.source(servers, timeline, served);
    return await new Trainer(course, servers, source, history, served).run();
  };
  let collapse = await servers.explained(run());
  while (collapse && (await rollBack(course, collapse, work))) {
    history = await historySoFar();
    await servers.restart(await weightsAt(history.length, course, work));
    collapse = await servers.explained(run());
  }
  return { history, collapse };
}

async function weightsAt(step: number, course: Course, { signal }: WorkContext): Promise<WeightsOptions> {
  const { training, method, checkpoints, context } = course;
  const { precision, fp32_head, lora } = training.optimizer;
  const { loss, critic } = method.objective;
  const start = () => locateWeights(training.model, context).folder(signal);
  return {
    folder: step > 0 ? checkpoints.folder(step) : await start(),
    // A last checkpoint may have no optimiser state, and is loaded only to be validated.
    resume: (await checkpoints.lastResumable(step)) === step,
    reference: 'kl' in loss && loss.kl ? await start() : undefined,
    critic: critic !== undefined,
    seed: context.seed,
    ...{ precision, fp32_head, lora },
  };
}

/** Whether there was a checkpoint to go back to, and leave to do so. */
async function rollBack({ method, timeline, checkpoints }: Course, collapse: Collapse, work: WorkContext) {
  const target = await checkpoints.lastResumable(collapse.healthy_step);
  const { action, max_rollbacks = 0 } = method.collapse ?? {};
  if (action !== 'roll_back' || timeline.rollbacks >= max_rollbacks || target === undefined) return false;
  await timeline.add('rollback', target, (folder) => writeJson(join(folder, 'collapse.json'), collapse));
  work.emit({ event: 'note', detail: `At step ${collapse.step}, ${collapse.reason}. Going back to step ${target}.` });
  return true;
}
