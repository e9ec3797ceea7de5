import type { Gpus } from '../../schemas/gpus.ts';
import { MAX_STAGES, type Recipe, RecipeOutline, schemaOfStage } from '../../schemas/recipe.ts';
import type { StageSettings, Uses } from '../../schemas/stages/index.ts';
import { guardHeldOut, type Separation } from '../analysis/held-out.ts';
import { isRecord, lookup } from '../collections.ts';
import { keyOf } from '../hash.ts';
import type { ModelSource } from '../models/source.ts';
import { stageKinds } from '../stages/kinds.ts';
import type { ResolvedSandbox } from '../stages/stage.ts';
import { variablesKey } from '../tasks/variables.ts';
import { resolveGpus } from './gpus.ts';
import { Layers } from './layers.ts';
import { Findings, type Origin, Scope } from './scope.ts';
import { type Variant, variantsOf } from './sweep.ts';
import { type Violation, violations } from './validate.ts';
import { parseName } from './variant-name.ts';

export interface ResolvedStage {
  name: string;
  uses: Uses;
  needs: string[];
  /** For a local run to check, before it spends anything, that it can reach them. */
  models: ModelSource[];
  seed: number;
  /** When `--fresh` last named it; 0 if never. */
  generation: number;
  gpus: Gpus;
  settings: unknown;
  origin: Origin;
  /** What it checks before it starts. */
  separations?: Separation[];
}

/** A recipe with every name and path replaced by what it stands for. It is plain data, saved with the run. */
export interface Experiment extends Pick<Recipe, 'name' | 'budget_usd' | 'max_outage_s' | 'max_lost_share'> {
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
  const outlineFaults = violations(RecipeOutline, layers.data);
  for (const { path, message } of outlineFaults) findings.add(path, message);
  const written = layers.data as Recipe;
  if (!isRecord(written.stages) || !isRecord(written.models)) findings.throwIfAny();

  findTwins(written.models, findings);
  for (const name of Object.keys(written.stages)) {
    if (lookup(written.models, name)) findings.add(['models', name], 'a stage has the same name; rename one of them');
  }
  const variants = expand(written.stages, findings);
  const recipe = {
    ...written,
    stages: Object.fromEntries(variants.map(({ name, settings }) => [name, settings as StageSettings])),
  };
  // Each variant has findings of its own, so that a fault is shown at the line that gave it its value.
  const checked = variants.map((variant) => ({ variant, findings: check(variant, outlineFaults) }));
  const stages = new Map<string, ResolvedStage>();
  for (const { variant, findings: own } of checked) {
    const stage = await resolveStage(variant, recipe, own);
    if (stage) stages.set(stage.name, stage);
    await findings.resolve(['variants', variant.name], () => own.throwIfAny());
  }
  guardHeldOut(stages, findings);
  const ordered = inOrder(stages, findings);
  if (recipe.budget_usd !== undefined) requirePrices(recipe.models, ordered, findings);
  findings.throwIfAny();
  if (ordered.some(({ uses }) => uses === 'publish')) {
    await (await import('../publishing/provenance.ts')).addProvenance(ordered, { recipe, variants, findings });
    findings.throwIfAny();
  }
  return {
    name: recipe.name,
    budget_usd: recipe.budget_usd,
    max_outage_s: recipe.max_outage_s,
    max_lost_share: recipe.max_lost_share,
    sandbox: { ...recipe.sandbox, variables: variablesKey(recipe.sandbox) },
    stages: ordered,
  };
}

function expand(stages: Recipe['stages'], findings: Findings): Variant[] {
  const variants: Variant[] = [];
  for (const variant of variantsOf(stages, findings.layers)) {
    if (variants.push(variant) <= MAX_STAGES) continue;
    findings.add(['stages'], `are more than the limit of ${MAX_STAGES}, counting each variant of a sweep`);
    findings.throwIfAny();
  }
  return variants;
}

/** Fills in the variant's defaults. */
function check({ stage, settings, layers, faults }: Variant, outlineFaults: Violation[]): Findings {
  const findings = new Findings(layers);
  for (const { path, message } of [...outlineFaults, ...faults]) findings.add(path, message);
  for (const { path, message } of violations(schemaOfStage(settings), settings))
    findings.add(['stages', stage, ...path], message);
  return findings;
}

async function resolveStage(variant: Variant, recipe: Recipe, findings: Findings): Promise<ResolvedStage | undefined> {
  const stage = variant.settings as StageSettings;
  const kind = lookup(stageKinds, stage.uses);
  if (!kind) return undefined;
  const gpus = resolveGpus(variant.stage, stage, recipe, findings);
  const scope = new Scope(variant.stage, recipe, findings, gpus);
  const settings = await kind.resolve(stage, scope);
  const seed = stage.seed ?? recipe.seed;
  return {
    name: variant.name,
    uses: stage.uses,
    needs: [...scope.needs],
    models: scope.models,
    seed,
    generation: 0,
    gpus,
    settings,
    origin: { ...scope.origin, settings: { ...stage, seed, gpus: undefined } },
  };
}

/** A budget would not count a served model that has no price. */
function requirePrices(models: Recipe['models'], stages: ResolvedStage[], findings: Findings): void {
  const used = new Set<unknown>(stages.flatMap((stage) => stage.models));
  for (const [name, model] of Object.entries(models)) {
    if (used.has(model) && model.provider === 'openai' && !model.price)
      findings.add(['budget_usd'], `needs a price on the model "${name}"; a free one has a price of 0`);
  }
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
      findings.add(
        ['stages', parseName(name).stage],
        `needs itself: ${[...trail.slice(trail.indexOf(name)), name].join(' → ')}`,
      );
      return;
    }
    for (const need of stage.needs) visit(need, [...trail, name]);
    ordered.add(stage);
  };
  for (const name of stages.keys()) visit(name, []);
  return [...ordered];
}
