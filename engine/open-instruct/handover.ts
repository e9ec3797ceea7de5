import type { ResolvedSolver } from '../agent/solver.ts';
import type { Scope } from '../recipe/scope.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { Mixture } from '../training/data/mixture.ts';
import type { Rl, Sft } from './flags.ts';
import { refusals } from './refusals.ts';

/** A stage that TMax's trainer runs, with what it trains on. */
export type Handover = { stage: Rl; tasks: TaskRef[]; solver: ResolvedSolver } | { stage: Sft; mixture: Mixture };

/** The stage's settings, if they are for TMax's trainer. Each one that it cannot honour is a fault. */
export async function resolveHandover<S extends Rl | Sft>(stage: S, scope: Scope, solver?: ResolvedSolver) {
  const place = scope.place();
  if (stage.trainer !== 'open_instruct' || !place) return undefined;
  for (const [key, need] of await refusals(stage, place, solver))
    await scope.fault(key.split('.'), `with trainer: open_instruct, ${need}`);
  const folder = await scope.resolve(['open_instruct', 'folder'], (from) =>
    resolvePath(from, stage.open_instruct.folder),
  );
  return { ...stage, open_instruct: { ...stage.open_instruct, folder } };
}

export const scratchRef = (key: string): string => `open-instruct/${key}`;
