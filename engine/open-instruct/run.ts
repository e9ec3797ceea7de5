import { mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { TIMED_OUT, within } from '../async.ts';
import { range } from '../collections.ts';
import { AccessError, FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { launch } from '../launchers/launch.ts';
import { HOPELESS_STATUSES } from '../launchers/launcher.ts';
import { lastWords, wordsFromNow } from '../launchers/logs.ts';
import { locateWeights } from '../models/source.ts';
import { place } from '../serving/placement.ts';
import { mountOf } from '../serving/processes.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { exists, writeJson } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import { openTracker } from '../tracking/tracker.ts';
import { ownerOf } from '../training/claim.ts';
import { commitResult } from '../training/result.ts';
import type { Training } from '../training/training.ts';
import { writeConversationDataset } from './conversation-dataset.ts';
import type { Rl, Sft, Site } from './flags.ts';
import { type Handover, scratchRef } from './handover.ts';
import { engineAddress, sharesEngine } from './images.ts';
import { describeModel, writeModelCache } from './model-cache.ts';
import { dropLastState, exportable, finalWeights, rlCheckpoints } from './outputs.ts';
import { logOf, processesOf } from './processes.ts';
import { Progress } from './progress.ts';
import { describeLeftOut, writeTaskDataset } from './task-dataset.ts';

const POLL_S = 1;

/** Takes a stage from the trainer's last state to its result. A failure leaves that state for the next try. */
export async function train(
  handover: Handover,
  training: Training,
  key: string,
  context: StageContext,
  work: WorkContext,
) {
  const { stage } = handover;
  const { store } = context;
  const secrets = secretsOf(stage, context);
  // The trainer's own folder cannot move while a job is using it, so an empty workspace is the fence.
  const fence = await Workspace.claim(store, `training/${key}`, ownerOf(store, work));
  const scratch = store.path(scratchRef(key));
  const progress = new Progress(logOf(scratch, 0));
  await progress.read();

  const note = (detail: string) => work.emit({ event: 'note', detail });
  const id = keyOf([await store.id(), key]);
  // The trainer writes to W&B itself, with figures that are not rounded.
  await using tracker = await openTracker(
    { tensorboard: stage.tracking?.tensorboard },
    {
      ...{ id, name: context.title, config: {}, folder: store.path('tensorboard'), history: progress.history },
      warn: note,
    },
  );
  const report = async () => {
    await fence.list();
    for (const metrics of await progress.read()) {
      const steps = stage.uses === 'rl' ? stage.steps : (progress.steps ?? metrics.step);
      tracker.log(metrics.step, metrics);
      work.emit({ event: 'step', step: metrics.step, steps, metrics });
    }
  };

  if (!(await finalWeights(stage, scratch))) {
    const site = await prepare(handover, training, key, context, work);
    const env = {
      ...(stage.tracking?.wandb && { WANDB_RUN_ID: id, WANDB_RESUME: 'allow', ...wandbEnv(stage) }),
      ...(stage.uses === 'rl' && sharesEngine(context, stage) && { DOCKER_HOST: await engineAddress(context.sandbox) }),
    };
    await runTrainer(stage, site, { name: key, env, secrets, report, note }, context, work.signal);
  }
  await collect(stage, key, progress, context);
}

const wandbEnv = ({ tracking }: Rl | Sft) => ({
  ...(process.env.WANDB_BASE_URL && { WANDB_BASE_URL: process.env.WANDB_BASE_URL }),
  ...(tracking?.wandb?.group && { WANDB_RUN_GROUP: tracking.wandb.group }),
});

/** A Beaker job gets its values from the workspace, so there the worker need not have them. */
function secretsOf({ open_instruct, tracking }: Rl | Sft, { gpus }: StageContext): Record<string, string> {
  const names = [...open_instruct.secrets, ...(tracking?.wandb ? ['WANDB_API_KEY'] : [])];
  const missing = gpus.launcher !== 'beaker' && names.find((name) => !process.env[name]);
  if (missing) throw new AccessError(`open_instruct needs the environment variable ${missing} on the worker.`);
  return Object.fromEntries(names.map((name) => [name, process.env[name] ?? '']));
}

/** Writes what the trainer reads, unless an earlier try has. */
async function prepare(handover: Handover, { model }: Training, key: string, context: StageContext, work: WorkContext) {
  const { store, gpus, sandbox, seed } = context;
  const weights = await locateWeights(model, context).folder(work.signal);
  const described = await describeModel(weights, 'hub' in model ? model.hub.repo : undefined);
  const images = 'tasks' in handover && [
    handover.stage.open_instruct.image_repository,
    sharesEngine(context, handover.stage),
  ];
  const ref = `${scratchRef(key)}/inputs-${keyOf([weights, images]).slice(0, 8)}`;
  if (!(await store.has(ref))) {
    await store.commit(ref, async (folder) => {
      await writeModelCache(join(folder, 'hub'), described.model, weights);
      await mkdir(join(folder, 'dataset'));
      const counts =
        'tasks' in handover
          ? await writeTaskDataset(handover, { folder, weights }, context, work)
          : await writeConversationDataset(
              (await handover.mixture.open(work.signal)).conversations(),
              join(folder, 'dataset'),
            );
      const detail = describeLeftOut(counts.left_out);
      if (detail) work.emit({ event: 'note', detail });
      await writeJson(store.path(scratchRef(key), 'counts.json'), counts);
    });
  }
  return { ...described, weights, gpus, sandbox, seed, inputs: store.path(ref), scratch: store.path(scratchRef(key)) };
}

interface Launch {
  name: string;
  env: Record<string, string>;
  secrets: Record<string, string>;
  report(): Promise<void>;
  note(detail: string): void;
}

async function runTrainer(
  stage: Rl | Sft,
  site: Site & { weights: string },
  { name, env, secrets, report, note }: Launch,
  { gpus, store }: StageContext,
  signal: AbortSignal,
): Promise<void> {
  const { folder } = stage.open_instruct;
  const { scratch } = site;
  const { nodes, gpus_per_node } = place(gpus, { trains: true, samples: stage.uses === 'rl' });
  // A folder that the worker lacks is the image's own.
  const mounts = [mountOf(site.weights), ...((await exists(folder)) ? [folder] : [])];
  await using job = await launch(
    { name, nodes, gpus_per_node, mounts, secrets },
    { settings: gpus, store, signal, note },
  );
  const saidSince = await wordsFromNow(logOf(scratch, 0));
  const exits = await job.run(processesOf(stage, site, job.hosts, env));

  const ending = Promise.race(
    exits.map(async (exit, node) => {
      const status = await exit;
      return node === 0 || status !== 0 ? { node, status } : new Promise<never>(() => {});
    }),
  );
  let ended: Awaited<typeof ending> | typeof TIMED_OUT;
  do {
    ended = await within(POLL_S, ending);
    await report();
    job.signal.throwIfAborted();
  } while (ended === TIMED_OUT);
  if (await finalWeights(stage, scratch)) return;

  const log = logOf(scratch, ended.node);
  const message = `open_instruct exited with status ${ended.status} and no weights. ${log} ends: ${await lastWords(log)}`;
  const isMisconfigured = ['not used by the HfArgumentParser', `cd: ${folder}: `].some((sign) =>
    message.includes(sign),
  );
  if (HOPELESS_STATUSES.includes(ended.status) || isMisconfigured) throw new FatalError(message);
  if ((await saidSince(100_000)).includes("Training didn't run since")) await dropLastState(scratch);
  job.keepForRetry();
  throw new Error(message);
}

/** Commits the weights and the checkpoints that are kept. Only the logs and the rollouts stay behind. */
async function collect(stage: Rl | Sft, key: string, { history }: Progress, { store, namedSteps }: StageContext) {
  const scratch = store.path(scratchRef(key));
  const step = stage.uses === 'rl' ? stage.steps : (history.at(-1)?.step ?? 0);
  const folders = stage.uses === 'rl' ? await rlCheckpoints(stage, scratch) : new Map<number, string>();
  folders.set(step, (await finalWeights(stage, scratch)) as string);
  const saved = [...folders.keys()].sort((a, b) => a - b);
  const kept = saved.filter((each, index) => namedSteps.includes(each) || index >= saved.length - stage.keep_last);
  // A step with nothing to train on prints no metrics.
  const logged = new Map(history.map((metrics) => [metrics.step, metrics]));
  await commitResult(store, key, exportable(folders, kept), {
    step,
    history: range(step).map((index) => logged.get(index + 1) ?? { step: index + 1 }),
    rollbacks: 0,
    workspace: scratchRef(key),
  });
  for (const name of await readdir(scratch))
    if (/^(inputs-|output|state|tokenized|finished)/.test(name)) await rm(join(scratch, name), { recursive: true });
}
