import { join } from 'node:path';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { locateWeights } from '../models/source.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { writeJson } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import { openTracker } from '../tracking/tracker.ts';
import { Checkpoints } from './checkpoints.ts';
import type { Collapse } from './collapse.ts';
import { bestStep, type StepMetrics } from './history.ts';
import { commitResult } from './result.ts';
import { startRig } from './rig.ts';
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

  let ending = await trainOn(course, work);
  while (ending.collapse && (await rollBack(course, ending.collapse, work))) ending = await trainOn(course, work);

  const { history, collapse } = ending;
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

async function trainOn(course: Course, work: WorkContext): Promise<{ history: StepMetrics[]; collapse?: Collapse }> {
  const { training, method, timeline, checkpoints, context } = course;
  const from = resumePoint(checkpoints, method);
  const history = await checkpoints.history(from);
  const isScored = !training.validation || 'validation_reward' in (history.at(-1) ?? {});
  if (from === method.steps && isScored) return { history };

  const { precision, fp32_head, lora } = training.optimizer;
  const { loss, critic } = method.objective;
  const start = () => locateWeights(training.model, context).folder(work.signal);
  await using rig = await startRig(
    {
      folder: from > 0 ? checkpoints.folder(from) : await start(),
      resume: from > 0 && (await checkpoints.lastResumable(from)) === from,
      reference: 'kl' in loss && loss.kl ? await start() : undefined,
      critic: critic !== undefined,
      seed: context.seed,
      precision,
      fp32_head,
      lora,
    },
    work,
  );
  const rigged = { ...work, signal: rig.signal };
  await using source = await method.source(rig, timeline, rigged);
  return { history, collapse: await new Trainer(course, rig, source, history, rigged).run() };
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
