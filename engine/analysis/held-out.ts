import { UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { ResolvedStage } from '../recipe/load.ts';
import type { Findings } from '../recipe/scope.ts';
import { parseName } from '../recipe/variant-name.ts';
import type { Combine } from '../stages/combine.ts';
import type { Evaluate } from '../stages/evaluate.ts';
import type { StageContext } from '../stages/stage.ts';

/** Two stages that must give no task in common, because a model trains on one and is scored on the other. */
export interface Separation {
  trainer: string;
  trained: string;
  scorer: string;
  suite: string;
  evaluated: string;
}

type Stages = Map<string, ResolvedStage>;

/**
 * Refuses a model that is scored on its own training tasks, where the recipe shows it. Every other case waits for
 * the tasks: the stages that lead to the score are made to need both sets, and `checkHeldOut` compares them.
 */
export function guardHeldOut(stages: Stages, findings: Findings): void {
  const lineage = (name: string) => reach(name, (next) => weightsOf(stages.get(next)));
  for (const { name: scorer, uses, settings } of stages.values()) {
    if (uses !== 'evaluate') continue;
    for (const { name: suite, tasks: evaluated, allow_trained_on } of (settings as Evaluate).suites) {
      if (allow_trained_on || !evaluated) continue;
      for (const trainer of lineage(scorer)) {
        for (const trained of trainingTasks(stages, trainer)) {
          const separation = { trainer, trained, scorer, suite, evaluated };
          if (surelyOverlap(stages, trained, evaluated))
            findings.add(keyOfSuite(separation), refusal(separation, 'tasks'));
          for (const guard of [...lineage(trainer), scorer]) assign(separation, guard, stages);
        }
      }
    }
  }
}

export function checkHeldOut({ separations = [] }: ResolvedStage, input: StageContext['input']): void {
  for (const separation of separations) {
    const trained = new Set(input(separation.trained).tasks?.map(({ digest }) => digest));
    const shared = (input(separation.evaluated).tasks ?? []).filter(({ digest }) => trained.has(digest));
    if (shared.length === 0) continue;
    const which =
      shared.length === 1 ? `the task ${shared[0]?.name}` : `${shared.length} tasks, such as ${shared[0]?.name},`;
    throw new UsageError(`${keyOfSuite(separation).join('.')}: ${refusal(separation, which)}`);
  }
}

const keyOfSuite = ({ scorer, suite }: Separation) => ['stages', parseName(scorer).stage, 'suites', suite];

const refusal = ({ trainer, trained, evaluated }: Separation, which: string) =>
  `"${trainer}" trains on ${which} that this suite holds. ` +
  (trained === evaluated
    ? 'Divide them between two filter stages with `split`'
    : `Train on { uses: filter, tasks: ${trained}, without: [${evaluated}] } instead`) +
  ', or set `allow_trained_on: true` on the suite.';

/** A stage cannot wait for tasks that are chosen with its own weights. A later one checks those. */
function assign(separation: Separation, name: string, stages: Stages): void {
  const stage = stages.get(name);
  const sides = [separation.trained, separation.evaluated];
  if (!stage || sides.some((side) => reach(side, (next) => stages.get(next)?.needs ?? []).has(name))) return;
  stage.needs = [...new Set([...stage.needs, ...sides])];
  stage.separations = [...(stage.separations ?? []), separation];
}

/** `start` and all that `next` leads to. It ends on a cycle too, which is reported elsewhere. */
function reach(start: string, next: (name: string) => string[]): Set<string> {
  const reached = new Set([start]);
  for (const name of reached) for (const other of next(name)) reached.add(other);
  return reached;
}

const weightsOf = (stage?: ResolvedStage) =>
  stage?.models.flatMap((model) => (model?.provider === 'stage' ? [model.stage] : [])) ?? [];

/** The `tasks` that a stage names. A faulty name stands for none. */
const tasksOf = (stage?: ResolvedStage): string[] =>
  [(stage?.settings as { tasks?: string | string[] } | undefined)?.tasks ?? []].flat().filter(Boolean);

function trainingTasks(stages: Stages, name: string): string[] {
  const stage = stages.get(name);
  if (stage?.uses === 'rl') return tasksOf(stage);
  if (stage?.uses !== 'sft') return [];
  const needed = stage.needs.map((need) => stages.get(need));
  return needed.filter((need) => need?.uses === 'solve').flatMap(tasksOf);
}

/** Whether the recipe alone shows that two stages share tasks. */
function surelyOverlap(stages: Stages, one: string, other: string): boolean {
  const upstream = (start: string, passesOn: (stage: ResolvedStage) => boolean) => [
    ...reach(start, (name) => {
      const stage = stages.get(name);
      return stage && passesOn(stage) ? tasksOf(stage) : [];
    }),
  ];
  const parts = (name: string) =>
    upstream(name, ({ uses, settings }) => uses === 'combine' && (settings as Combine).mode === 'union');
  const supersets = (name: string) => upstream(name, ({ uses }) => uses === 'filter');
  // Stages that differ only in `count` draw the same tasks first.
  const origin = (name: string) => {
    const { uses, seed, settings } = stages.get(name) ?? {};
    return uses === 'generate' ? keyOf({ ...(settings as object), seed, count: undefined }) : name;
  };
  const reachesInto = (inner: string, outer: string) =>
    parts(inner).some((part) =>
      parts(outer).some((whole) => origin(part) === origin(whole) || supersets(part).includes(whole)),
    );
  return reachesInto(one, other) || reachesInto(other, one);
}
