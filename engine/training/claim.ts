import { dirname, join, relative } from 'node:path';
import { keyOf } from '../hash.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import type { Ref, Store } from '../store/store.ts';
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

/** Names one stage of one run, alike on every host. */
export const ownerOf = (store: Store, { logPath }: WorkContext): string => relative(store.root, logPath(''));

/** An entry of a workspace that says, while its writer is at work, which step it is training toward. */
const GOAL = /^goal-(\d+)$/;

interface Line {
  timeline: Timeline;
  checkpoints: Checkpoints;
}

/** Takes over the workspace that a stage goes on in. No other stage of its run has the same `key`. */
export async function claim(training: Training, method: Method, keys: Keys, context: StageContext, work: WorkContext) {
  const { store, namedSteps } = context;
  const { save_every, keep_last } = training;
  const { steps = Number.POSITIVE_INFINITY, collapse } = method;
  const collapse_window = collapse?.action === 'ignore' ? undefined : collapse?.window;
  const read = async (workspace: Workspace): Promise<Line> => {
    const timeline = await Timeline.read(workspace);
    const retention = { save_every, keep_last, collapse_window, named: namedSteps };
    return { timeline, checkpoints: new Checkpoints(timeline, retention) };
  };

  const home = await homeKey(keys.lineage, context, work);
  const branch = keyOf([home, keys.result]);
  const trunk = (await store.has(workspaceRef(home))) && (await read(await Workspace.peek(store, workspaceRef(home))));
  const branches = trunk && ((await store.has(workspaceRef(branch))) || (await goesPast(trunk, steps)));
  const key = branches ? branch : home;
  const ref = workspaceRef(key);
  const workspace = await Workspace.claim(store, ref, ownerOf(store, work));
  const line = await read(workspace);
  if (branches && line.checkpoints.steps.length === 0) {
    const start = trunk.checkpoints.steps.includes(steps) ? steps : await trunk.checkpoints.lastResumable(steps);
    if (start) await line.timeline.branchFrom(trunk.timeline, start);
  }

  const dropGoals = async () => {
    for (const name of await workspace.list()) if (GOAL.test(name)) await workspace.remove(name);
  };
  await dropGoals();
  if (keys.isContinuable) await workspace.add(`goal-${steps}`, async () => {});
  // After a takeover, the goal is the new writer's.
  return { key, workspace: ref, ...line, [Symbol.asyncDispose]: () => dropGoals().catch(() => {}) };
}

/** Whether a longer run is at work in it, or has gone beyond `steps` and not kept that step. */
async function goesPast({ timeline, checkpoints }: Line, steps: number): Promise<boolean> {
  const goals = (await timeline.workspace.list()).map((name) => Number(GOAL.exec(name)?.[1]));
  const kept = checkpoints.steps;
  return [...goals, ...(kept.includes(steps) ? [] : kept)].some((step) => step > steps);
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
