import { Recipe } from '../../schemas/recipe.ts';
import type { Uses } from '../../schemas/stages/index.ts';
import { isRecord, lookup } from '../collections.ts';
import { keyOf } from '../hash.ts';
import type { ModelSource } from '../models/source.ts';
import { stageKinds } from '../stages/kinds.ts';
import type { ResolvedSandbox } from '../stages/stage.ts';
import { variablesKey } from '../tasks/variables.ts';
import { Layers } from './layers.ts';
import { Findings, Scope } from './scope.ts';
import { violations } from './validate.ts';

export interface ResolvedStage {
  name: string;
  uses: Uses;
  needs: string[];
  /** For a local run to check, before it spends anything, that it can reach them. */
  models: ModelSource[];
  seed: number;
  /** When `--fresh` last named it; 0 if never. */
  generation: number;
  settings: unknown;
}

/** A recipe with every name and path replaced by what it stands for. It is plain data, saved with the run. */
export interface Experiment {
  name: string;
  sandbox: ResolvedSandbox;
  /** Each stage comes after those that it needs. */
  stages: ResolvedStage[];
}

export interface RecipeRequest {
  /** A path or a shipped name. */
  recipe: string;
  /** `path=value` assignments, or a map from paths to values. */
  set?: string[] | Record<string, unknown>;
}

/** Throws a `UsageError` that lists every fault. */
export async function loadRecipe({ recipe: reference, set = [] }: RecipeRequest): Promise<Experiment> {
  const assignments = Array.isArray(set)
    ? set
    : Object.entries(set).map(([path, value]) => `${path}=${JSON.stringify(value)}`);
  const layers = await Layers.read(reference, assignments, process.cwd());
  const findings = new Findings(layers);
  for (const { path, message } of violations(Recipe, layers.data)) findings.add(path, message);
  const recipe = layers.data as Recipe;
  if (!isRecord(recipe.stages) || !isRecord(recipe.models)) findings.throwIfAny();

  findTwins(recipe.models, findings);
  const stages = new Map<string, ResolvedStage>();
  for (const [name, stage] of Object.entries(recipe.stages)) {
    if (lookup(recipe.models, name)) findings.add(['models', name], 'a stage has the same name; rename one of them');
    const kind = lookup(stageKinds, stage.uses);
    if (!kind) continue;
    const scope = new Scope(name, recipe, findings);
    const settings = await kind.resolve(stage, scope);
    const seed = stage.seed ?? recipe.seed;
    stages.set(name, {
      name,
      uses: stage.uses,
      needs: [...scope.needs],
      models: scope.models,
      seed,
      generation: 0,
      settings,
    });
  }
  const ordered = inOrder(stages, findings);
  findings.throwIfAny();
  return {
    name: recipe.name,
    sandbox: { ...recipe.sandbox, variables: variablesKey(recipe.sandbox) },
    stages: ordered,
  };
}

/** Keys leave out where a model is served, so two servers with one name would share their episodes. */
function findTwins(models: Recipe['models'], findings: Findings): void {
  const seen = new Map<string, { name: string; base_url: string }>();
  for (const [name, settings] of Object.entries(models)) {
    if (settings.provider !== 'openai') continue;
    const { model, revision, extra_body, base_url } = settings;
    const key = keyOf({ model, revision, extra_body });
    const twin = seen.get(key) ?? { name, base_url };
    seen.set(key, twin);
    if (twin.base_url === base_url) continue;
    findings.add(
      ['models', name],
      `is served under the same name as "${twin.name}"; give one a revision to tell them apart`,
    );
  }
}

function inOrder(stages: Map<string, ResolvedStage>, findings: Findings): ResolvedStage[] {
  const ordered = new Set<ResolvedStage>();
  const visit = (name: string, trail: string[]) => {
    const stage = stages.get(name);
    if (!stage || ordered.has(stage)) return;
    if (trail.includes(name)) {
      findings.add(['stages', name], `needs itself: ${[...trail.slice(trail.indexOf(name)), name].join(' → ')}`);
      return;
    }
    for (const need of stage.needs) visit(need, [...trail, name]);
    ordered.add(stage);
  };
  for (const name of stages.keys()) visit(name, []);
  return [...ordered];
}
