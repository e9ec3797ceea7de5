import { loadRecipe } from '../engine/recipe/load.ts';
import { type PlannedStage, plan } from '../engine/runs/plan.ts';
import { withFresh, withGenerations } from '../engine/runs/run.ts';
import { Store } from '../engine/store/store.ts';
import { print, printJson, table } from './output.ts';

export interface RecipeOptions {
  set?: string[];
  fresh?: string[];
  json?: boolean;
}

export async function loadAndPlan(recipe: string, { set, fresh }: RecipeOptions) {
  const store = new Store();
  const resumed = await withGenerations(store, await loadRecipe({ recipe, set }));
  const stages = await plan(store, resumed);
  if (!fresh) return { store, experiment: resumed, stages };
  const experiment = withFresh(resumed, fresh, (name) =>
    stages.some((stage) => stage.name === name && stage.action === 'reuse'),
  );
  return { store, experiment, stages: await plan(store, experiment) };
}

export async function planCommand(recipe: string, options: RecipeOptions): Promise<void> {
  const { experiment, stages } = await loadAndPlan(recipe, options);
  if (options.json) {
    const entries = stages.map(({ name, ...stage }) => [
      name,
      { ...stage, reused: stage.action === 'reuse', end: undefined },
    ]);
    return printJson({ name: experiment.name, stages: Object.fromEntries(entries) });
  }
  print(table(stages.map((stage) => [stage.name, stage.uses, describe(stage)])));
  for (const { name, notes } of stages) for (const note of notes) print(`${name}: ${note}`);
}

function describe(stage: PlannedStage): string {
  if (stage.action === 'reuse') return 'reuse';
  if (stage.action === 'wait') return `run after ${stage.after.join(', ')}`;
  const { pending, total, unit } = stage;
  return `run: ${pending} ${unit}${pending < total ? `, and reuse ${total - pending}` : ''}`;
}
