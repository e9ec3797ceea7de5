import { dirname, join, relative } from 'node:path';
import { keyOf } from '../hash.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import type { Ref } from '../store/store.ts';
import { Workspace } from '../store/workspace.ts';
import { Checkpoints } from './checkpoints.ts';
import { Timeline } from './timeline.ts';
import type { Method, Training } from './training.ts';

export interface Keys {
  /** Of the final weights. */
  result: string;
  /** Shared by runs that differ only in where they end. */
  lineage: string;
  isContinuable: boolean;
}

const workspaceRef = (key: string): Ref => `training/${key}`;

/** Takes over the workspace that a stage goes on in. No other stage of its run has the same `key`. */
export async function claim(training: Training, method: Method, keys: Keys, context: StageContext, work: WorkContext) {
  const { save_every, keep_last } = training;
  const { steps, collapse } = method;
  const collapse_window = collapse?.action === 'ignore' ? undefined : collapse?.window;
  const retention = { save_every, keep_last, collapse_window, named: context.namedSteps };
  const open = async (key: string) => {
    const workspace = workspaceRef(key);
    const timeline = await Timeline.read(await Workspace.claim(context.store, workspace));
    return { key, workspace, timeline, checkpoints: new Checkpoints(timeline, retention) };
  };
  const home = await open(await homeKey(keys.lineage, context, work));
  const kept = home.checkpoints.steps;
  // A run that is shorter than its lineage, and whose last step was not kept, has to be trained apart.
  const isPassed = steps !== undefined && !kept.includes(steps) && kept.some((step) => step > steps);
  return isPassed ? open(keyOf([home.key, keys.result])) : home;
}

/** Of a run's stages with one lineage, the first to start goes on in it. Each other one has a line of its own for good. */
async function homeKey(lineage: string, { store, title }: StageContext, { logPath }: WorkContext): Promise<string> {
  const own = keyOf([lineage, title]);
  if (await store.has(workspaceRef(own))) return own;
  const runFolder = relative(store.root, dirname(logPath('')));
  const first = join(runFolder, 'lineages', `${lineage}.json`);
  await store.commitJson(first, title);
  return (await store.read(first)) === title ? lineage : own;
}
