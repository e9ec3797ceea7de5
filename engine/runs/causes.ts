import { FatalError, UsageError } from '../errors.ts';
import { differences, withChanges } from '../recipe/differences.ts';
import type { Experiment, ResolvedStage } from '../recipe/load.ts';
import { parseName } from '../recipe/variant-name.ts';
import type { Import } from '../stages/import.ts';
import type { Ref, Store } from '../store/store.ts';
import { finishedStages, inputsOf, type PlannedStage } from './plan.ts';
import { runsOf } from './run.ts';
import { StageJob } from './stage-job.ts';

/** Why a stage would run, when set beside the last run of the same name. */
export type Cause =
  | { kind: 'setting'; path: string; before: unknown; now: unknown }
  /** The setting is as it was, but the file, folder or remote thing that it names is not. */
  | { kind: 'content'; path: string; name: string }
  | { kind: 'tasks'; added: string[]; changed: string[]; removed: string[] }
  | { kind: 'upstream'; stage: string }
  | { kind: 'new' | 'fresh' | 'unfinished' | 'unknown' };

/** One stage, in its recipe. */
type Version = Omit<Experiment, 'stages'> & { stage: ResolvedStage };

/** The causes of each stage that would run. With no earlier run, there are none. */
export async function causes(store: Store, now: Experiment, planned: PlannedStage[]): Promise<Map<string, Cause[]>> {
  const found = new Map<string, Cause[]>();
  const [last] = await runsOf(store, now.name);
  if (!last || planned.every(({ action }) => action === 'reuse')) return found;
  const { stages: oldStages, ...before } = await store.read<Experiment>(last, 'recipe.json');
  const earlier = await finishedStages(store, { ...before, stages: oldStages }).catch(asNoneFinished);
  const current = new Map(planned.flatMap((stage) => (stage.action === 'reuse' ? [[stage.name, stage.end.ref]] : [])));
  const hasMoved = (need: string) =>
    !current.has(need) || (earlier.has(need) && earlier.get(need) !== current.get(need));
  // As it would be saved, so that nothing differs but by an edit.
  const { stages, ...saved }: Experiment = JSON.parse(JSON.stringify(now));

  for (const stage of stages.filter(({ name }) => !current.has(name))) {
    const old = oldStages.find(({ name, uses }) => name === stage.name && uses === stage.uses);
    const own: Cause[] = old
      ? await ownCauses(store, { ...before, stage: old }, { ...saved, stage }, inputsOf(old, earlier))
      : [{ kind: 'new' }];
    const all = [...own, ...stage.needs.filter(hasMoved).map((need): Cause => ({ kind: 'upstream', stage: need }))];
    found.set(stage.name, all.length > 0 ? all : [{ kind: earlier.has(stage.name) ? 'unknown' : 'unfinished' }]);
  }
  return found;
}

/** The last run may have failed on a fault that this edit mends. */
function asNoneFinished(error: unknown): Map<string, Ref> {
  if (error instanceof FatalError || error instanceof UsageError) return new Map();
  throw error;
}

/** `inputs` are those of the last run, if it got that far. */
async function ownCauses(store: Store, before: Version, now: Version, inputs?: Record<string, Ref>): Promise<Cause[]> {
  const [old, origin] = [before.stage.origin, now.stage.origin];
  const edited = [
    ...differences(old.settings, origin.settings, ['stages', parseName(now.stage.name).stage]),
    // A whole model comes or goes only with an edit of the stage.
    ...differences(old.models, origin.models, ['models']).filter(({ path }) => path.length > 2),
    ...differences(before.sandbox, now.sandbox, ['sandbox']),
  ];
  const edits: Cause[] = [];
  for (const { path: keys, ...values } of edited) {
    const path = keys.join('.');
    const content = origin.contents[path];
    if (content && content.digest === old.contents[path]?.digest) continue;
    if (inputs && (await isHarmless(store, String(keys.at(-1)), before, now, inputs))) continue;
    if (path !== 'sandbox.variables') edits.push({ kind: 'setting', path, ...values });
    else edits.push({ kind: 'content', path: 'sandbox.allow_env', name: 'a variable' });
  }

  const rewritten = Object.entries(origin.contents).flatMap(([path, { name, digest }]): Cause[] => {
    const earlier = old.contents[path];
    return earlier?.name === name && earlier.digest !== digest ? [{ kind: 'content', path, name }] : [];
  });
  const fresh: Cause[] = before.stage.generation === now.stage.generation ? [] : [{ kind: 'fresh' }];
  if (now.stage.uses !== 'import') return [...fresh, ...edits, ...rewritten];
  // What an import's source stands for depends on its other settings too.
  return [...fresh, ...edits, ...(changedTasks(before, now) ?? (edits.length > 0 ? [] : rewritten))];
}

/**
 * Whether the stage's key stays the same if it takes only the new value of one setting, such as a `base_url`.
 * The stage itself is asked, so that there is no second list of what goes into keys.
 */
async function isHarmless(store: Store, key: string, before: Version, now: Version, inputs: Record<string, Ref>) {
  const resolved = ({ sandbox, stage: { seed, settings } }: Version) => ({ sandbox, stage: { seed, settings } });
  const changes = differences(resolved(before), resolved(now)).filter(({ path }) => path.includes(key));
  if (changes.length === 0) return false;
  // One half of an edit need not make sense without the other, nor need what the edit mends.
  const refOf = async ({ stage, ...experiment }: Version) =>
    (await StageJob.create(store, { ...experiment, stages: [stage] }, stage.name, inputs).catch(() => undefined))?.ref;
  const changed = await refOf(withChanges(before, changes));
  return changed !== undefined && changed === (await refOf(before));
}

/** Undefined for a dataset, whose tasks are not known until it is read. */
function changedTasks(...versions: [Version, Version]): Cause[] | undefined {
  const [before, now] = versions.map(({ stage }) => {
    const source = stage.settings as Import;
    return 'found' in source ? new Map(source.found.map(({ name, digest }) => [name, digest])) : undefined;
  });
  if (!before || !now) return undefined;
  const added = [...now.keys()].filter((name) => !before.has(name));
  const changed = [...now.keys()].filter((name) => before.has(name) && before.get(name) !== now.get(name));
  const removed = [...before.keys()].filter((name) => !now.has(name));
  return added.length + changed.length + removed.length > 0 ? [{ kind: 'tasks', added, changed, removed }] : [];
}
