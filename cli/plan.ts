import { type Estimate, estimate } from '../engine/estimates/estimate.ts';
import { loadRecipe } from '../engine/recipe/load.ts';
import { spending } from '../engine/runs/budget.ts';
import { causes } from '../engine/runs/causes.ts';
import { type PlannedStage, plan } from '../engine/runs/plan.ts';
import { withFresh, withGenerations } from '../engine/runs/run.ts';
import { Store } from '../engine/store/store.ts';
import { causeRows } from './causes.ts';
import { ESTIMATE_COLUMNS, estimateCells, estimateNotes, totalOf } from './estimates.ts';
import { plain, print, printJson, table } from './output.ts';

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
  const { store, experiment, stages } = await loadAndPlan(recipe, options);
  const { name, budget_usd } = experiment;
  const estimates = await estimate(store, experiment, stages);
  const total = totalOf([...estimates.values()]);
  const spent_usd = await spending(store, name).total();
  const why = await causes(store, experiment, stages);
  if (options.json) {
    const entries = stages.map(({ name, ...stage }) => [
      name,
      {
        ...stage,
        reused: stage.action === 'reuse',
        end: undefined,
        progress: undefined,
        estimate: estimates.get(name),
        causes: why.get(name),
      },
    ]);
    return printJson({ name, stages: Object.fromEntries(entries), estimate: total, spent_usd, budget_usd });
  }
  const rows = stages.map((stage) => [
    stage.name,
    stage.uses,
    describe(stage),
    ...estimateCells(estimates.get(stage.name) as Estimate),
  ]);
  print(
    table([['stage', 'uses', 'action', ...ESTIMATE_COLUMNS], ...rows, ['total', '', '', ...estimateCells(total)]], 3),
  );
  if (why.size > 0) print(plain(`\nWhy, since the last run:\n${table(causeRows(why))}\n`));
  for (const { name, notes } of stages) for (const note of notes) print(`${name}: ${note}`);
  for (const note of estimateNotes(estimates, spent_usd, budget_usd)) print(note);
}

function describe(stage: PlannedStage): string {
  if (stage.action === 'reuse') return 'reuse';
  if (stage.action === 'wait') return `run after ${stage.after.join(', ')}`;
  const { pending, total, unit } = stage;
  return `run: ${pending} ${unit}${pending < total ? `, and reuse ${total - pending}` : ''}`;
}
