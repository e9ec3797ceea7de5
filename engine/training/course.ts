import { join } from 'node:path';
import { contextTokens } from '../agent/solver.ts';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import { ModelServers } from '../serving/model-servers.ts';
import type { WeightsOptions } from '../serving/processes.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { writeJson } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import { openTracker } from '../tracking/tracker.ts';
import { Checkpoints } from './checkpoints.ts';
import type { Collapse } from './collapse.ts';
import { bestStep } from './history.ts';
import { commitResult } from './result.ts';
import { Timeline } from './timeline.ts';
import { type Course, Trainer } from './trainer.ts';
import type { Method, Training } from './training.ts';

export interface Keys {
  /** Of the final weights. */
  result: string;
  /** Shared by runs that differ only in where they end. */
  lineage: string;
  isContinuable: boolean;
}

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
  const { workspace, timeline, checkpoints } = await claim(training, method, keys, context);
  await using tracker = await openTracker(training.tracking, {
    id: keyOf([await store.id(), workspace]),
    name: context.title,
    config: { ...training.optimizer, ...method.objective, steps: method.steps, seed: context.seed },
    folder: store.path('tensorboard'),
    history: await checkpoints.history(resumePoint(checkpoints, method)),
    warn: (detail) => work.emit({ event: 'note', detail }),
  });
  const course = { training, method, isContinuable: keys.isContinuable, timeline, checkpoints, tracker, context };

  const { history, collapse } = await trainOn(course, keys.lineage, work);
  const step =
    bestStep(history) ?? checkpoints.steps.findLast((kept) => kept <= (collapse?.healthy_step ?? history.length));
  if (step === undefined) {
    throw new FatalError(`Training collapsed before its first kept checkpoint: ${collapse?.reason}. Lower save_every.`);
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

/** A run that is shorter than its lineage, and whose last step was not kept, has to be trained apart. */
async function claim({ save_every, keep_last }: Training, { steps }: Method, keys: Keys, context: StageContext) {
  const open = async (key: string) => {
    const workspace = `training/${key}`;
    const timeline = await Timeline.read(await Workspace.claim(context.store, workspace));
    const named = context.namedSteps;
    return { workspace, timeline, checkpoints: new Checkpoints(timeline, { save_every, keep_last, named }) };
  };
  const shared = await open(keys.lineage);
  const kept = shared.checkpoints.steps;
  const isPassed = steps !== undefined && !kept.includes(steps) && kept.some((step) => step > steps);
  return isPassed ? open(keys.result) : shared;
}

const resumePoint = (checkpoints: Checkpoints, { steps = Number.POSITIVE_INFINITY }: Method): number =>
  checkpoints.steps.findLast((step) => step <= steps) ?? 0;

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
