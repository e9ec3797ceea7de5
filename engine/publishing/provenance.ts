import { readFile } from 'node:fs/promises';
import { stringify } from 'yaml';
import type { Recipe } from '../../schemas/recipe.ts';
import { isRecord, lookup } from '../collections.ts';
import { keyOf } from '../hash.ts';
import { packagePath } from '../paths.ts';
import type { KeyPath } from '../recipe/faults.ts';
import type { ResolvedStage } from '../recipe/load.ts';
import type { Findings } from '../recipe/scope.ts';
import { VARIANT_SEPARATOR, type Variant } from '../recipe/sweep.ts';
import { parseName } from '../recipe/variant-name.ts';
import type { Import } from '../stages/import.ts';
import { allowedVariables, concealer } from '../tasks/variables.ts';
import { PortableRecipe } from './portable.ts';
import {
  type Provenance,
  type Publication,
  RECIPE_FILE,
  RECIPE_FOLDER,
  RECIPE_HEADING,
  tasksPath,
} from './publication.ts';

/** A recipe that has no faults. Its stages are variants, with their defaults. */
interface Loaded {
  recipe: Recipe;
  variants: Variant[];
  findings: Findings;
}

/** Gives each `publish` stage the recipe of what it publishes. It then needs every stage of that recipe. */
export async function addProvenance(stages: ResolvedStage[], loaded: Loaded): Promise<void> {
  const destinations = new Map<string, string>();
  for (const stage of stages.filter(({ uses }) => uses === 'publish')) {
    const publication = stage.settings as Publication;
    const { destination, subject } = publication;
    const place = 'repo' in destination ? `${'model' in subject} ${destination.repo}` : destination.folder;
    const other = destinations.get(place);
    if (other)
      loaded.findings.add(
        ['stages', parseName(stage.name).stage],
        `would publish over ${other}; name one variant, or another place`,
      );
    destinations.set(place, stage.name);

    const ancestors = ancestorsOf(stage, stages);
    stage.needs = ancestors.map(({ name }) => name);
    await loaded.findings.resolve(['stages', parseName(stage.name).stage], async () => {
      publication.provenance = await provenanceOf(publication, ancestors, loaded);
    });
  }
}

function ancestorsOf(stage: ResolvedStage, ordered: ResolvedStage[]): ResolvedStage[] {
  const needed = new Set(stage.needs);
  for (const { name, needs } of ordered.toReversed()) if (needed.has(name)) for (const need of needs) needed.add(need);
  return ordered.filter(({ name }) => needed.has(name));
}

async function provenanceOf(publication: Publication, ancestors: ResolvedStage[], loaded: Loaded): Promise<Provenance> {
  const { recipe, variants, findings } = loaded;
  const { subject, destination, include_inputs } = publication;
  const portable = new PortableRecipe(ancestors.filter(({ uses }) => uses !== 'import'));
  const folderOf = (keys: KeyPath) => findings.layers.sourceOf(keys).folder;
  const inputs: Provenance['inputs'] = {};
  const lineage: Provenance['lineage'] = [];
  const stages: Record<string, unknown> = {};
  const models: Record<string, object> = {};

  function localImport(name: string): object {
    if ('tasks' in subject && subject.tasks === name) return { uses: 'import', from: `../${tasksPath(destination)}` };
    const file = `${plainName(name)}.tar.gz`;
    if (!include_inputs) return { uses: 'import', from: portable.lacking(plainName(name)) };
    inputs[`${RECIPE_FOLDER}/inputs/${file}`] = name;
    return { uses: 'import', from: `./inputs/${file}` };
  }

  for (const { name, uses, needs, settings: resolved } of ancestors) {
    const { stage, layers } = variants.find((variant) => variant.name === name) as Variant;
    const settings = recipe.stages[name] as Recipe['stages'][string];
    const pinned =
      settings.uses === 'import'
        ? ((await portable.importOf(plainName(name), settings, resolved as Import)) ?? localImport(name))
        : withPlainNames(
            await portable.settings(settings, (keys) => layers.sourceOf(['stages', stage, ...keys]).folder),
          );
    stages[plainName(name)] = pinned;
    const named = valuesUnder(pinned, ['model', 'models']).filter((model) => lookup(recipe.models, model));
    for (const model of named)
      models[model] ??= await portable.model(
        model,
        recipe.models[model] as Recipe['models'][string],
        folderOf(['models', model, 'model']),
      );
    const outside = [
      ...named.flatMap((model) => valuesUnder(models[model], ['model'])),
      ...valuesUnder(pinned, uses === 'import' ? ['from'] : ['dataset']),
    ];
    const model = 'model' in settings ? (outside[0] ?? settings.model) : undefined;
    lineage.push({ name, uses, sources: [...new Set([...outside, ...needs])], model });
  }

  const { name, seed, max_lost_share, sandbox, gpus } = recipe;
  const top = (await portable.settings({ name, seed, max_lost_share, sandbox, gpus }, folderOf)) as object;
  const { version } = JSON.parse(await readFile(packagePath('package.json'), 'utf8'));
  const text = `${RECIPE_HEADING} ${version}.\n${stringify({ ...top, models, stages }, { aliasDuplicateObjects: false })}`;
  const conceal = concealer(secretsOf(recipe));
  const files = Object.entries({ ...portable.files, [RECIPE_FILE]: text }).map(([path, each]) => [path, conceal(each)]);
  const base_model = 'model' in subject ? baseModel(subject.model.stage, ancestors) : undefined;
  return { lineage, files: Object.fromEntries(files), inputs, missing: portable.missing, base_model };
}

/** Under names that mark them as secrets, whatever the recipe calls them. */
function secretsOf({ models, sandbox }: Recipe): Record<string, string> {
  const keys = Object.values(models).flatMap((model) => (model.provider === 'openai' ? (model.api_key_env ?? []) : []));
  const known = ['HF_TOKEN', ...keys].map((name) => [`SECRET_${name}`, process.env[name] ?? '']);
  return { ...allowedVariables(sandbox), ...Object.fromEntries(known) };
}

function baseModel(name: string, stages: ResolvedStage[]): string | undefined {
  const start = stages.find((stage) => stage.name === name)?.models[0];
  if (start?.provider === 'stage') return baseModel(start.stage, stages);
  return start && 'hub' in start ? start.hub.repo : undefined;
}

/** The published recipe has no sweeps, so a variant's name must become one that a stage can have. */
function plainName(name: string): string {
  if (!name.includes('+')) return name;
  return `${name.replace(/[^\w.-]/g, '-').slice(0, 72)}-${keyOf([name]).slice(0, 6)}`;
}

const VARIANTS = /^[\w.-]+\+[\w.-]+=\S*$/;

function withPlainNames(value: unknown): unknown {
  if (Array.isArray(value)) {
    const split = (item: unknown) =>
      typeof item === 'string' && VARIANTS.test(item) ? item.split(VARIANT_SEPARATOR) : [item];
    return value.flatMap(split).map(withPlainNames);
  }
  if (isRecord(value))
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, withPlainNames(inner)]));
  return typeof value === 'string' && VARIANTS.test(value) ? value.replace(/^[^@]+/, plainName) : value;
}

/** The strings under any of `keys`, at any depth. */
function valuesUnder(value: unknown, keys: string[], isUnder = false): string[] {
  if (Array.isArray(value)) return value.flatMap((item) => valuesUnder(item, keys, isUnder));
  if (isRecord(value))
    return Object.entries(value).flatMap(([key, inner]) => valuesUnder(inner, keys, keys.includes(key)));
  return isUnder && typeof value === 'string' ? [value] : [];
}
