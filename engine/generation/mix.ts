import { readdir } from 'node:fs/promises';
import { parse } from 'node:path';
import { DomainFile, MixFile, type Weights } from '../../schemas/mix.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { FixtureFile } from '../../schemas/writing.ts';
import { lookup } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import type { Weighted } from '../random.ts';
import { suggest } from '../recipe/faults.ts';
import { Layers, merge } from '../recipe/layers.ts';
import type { Scope } from '../recipe/scope.ts';
import { throwIfAny, type Violation, validated } from '../recipe/validate.ts';
import { findYaml, readYaml } from '../recipe/yaml-file.ts';
import { type Image, readImage } from './images.ts';
import { type Domain, type Mix, sampler } from './sampler.ts';

/** A mix, and what its values stand for. */
export interface Taxonomy {
  mix: Mix;
  meanings: Record<string, Record<string, string>>;
  /** By domain. */
  images: Record<string, Image>;
  fixtures: Record<string, FixtureFile>;
}

type Settings = Partial<Omit<StageSettings<'generate'>, 'uses' | 'model'>>;

const DRAWN_WITHIN_DOMAIN = ['skill_type', 'primitive_skills', 'persona', 'anchor'];
const NO_FIXTURE = 'text_only';

const entriesOf = (weights: Weights = []): Weighted<string> =>
  Array.isArray(weights) ? [...new Set(weights)].map((value) => [value, 1]) : Object.entries(weights);
const valuesOf = (weights?: Weights) => entriesOf(weights).map(([value]) => value);

/** Sorted, because keys ignore the order in which things were written. */
const weighted = (weights?: Weights): Weighted<string> =>
  entriesOf(weights)
    .filter(([, weight]) => weight > 0)
    .sort(([a], [b]) => (a < b ? -1 : 1));

const mapValues = <A, B>(record: Record<string, A>, map: (value: A) => B): Record<string, B> =>
  Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value)]));

/** Undefined if it has a fault, which `scope` then holds. */
export async function resolveTaxonomy(settings: Settings, scope: Scope): Promise<Taxonomy | undefined> {
  const base = await scope.resolve('mix', (folder) => readMix(settings.mix ?? 'legacy', folder));
  const domainFiles = await scope.resolve('domains', (folder) => shelf('domains', settings.domains, folder));
  const fixtureFiles = await scope.resolve('fixtures', (folder) => shelf('fixtures', settings.fixtures, folder));
  if (scope.hasFaults()) return undefined;

  const added = (settings.domains ?? []).map((path) => [parse(path).name, 1]);
  const domain = added.length > 0 && Object.fromEntries([...added, ...entriesOf(base.axes?.domain)]);
  const axes = mapValues({ ...base.axes, ...(domain && { domain }), ...settings.axes }, weighted);
  const meanings = merge(base.meanings ?? {}, settings.meanings ?? {}) as Taxonomy['meanings'];
  const closed: Record<string, string[]> = {
    domain: Object.keys(domainFiles),
    fixture_kind: [NO_FIXTURE, ...Object.keys(fixtureFiles)],
    verifier_kind: Object.keys(meanings.verifier_kind ?? {}),
  };
  const known = (axis: string) =>
    lookup(closed, axis) ?? [...valuesOf(lookup(base.axes ?? {}, axis)), ...Object.keys(lookup(meanings, axis) ?? {})];

  for (const [axis, values] of Object.entries(axes)) {
    const isOwn = Object.hasOwn(settings.axes ?? {}, axis);
    const fault = (message: string) =>
      scope.fault(isOwn ? ['axes', axis] : 'mix', isOwn ? message : `${axis}: ${message}`);
    // A new name is the user's own axis or value, unless it is so near an old one that it looks like a slip.
    const check = (name: string, accepted: string[], isClosed: boolean) => {
      const hint = suggest(name, accepted);
      if (accepted.includes(name) || !(isClosed || hint.startsWith('did you mean'))) return;
      return fault(`"${name}" is not known; ${hint}${isClosed ? '' : ' If it is meant, add it under meanings.'}`);
    };
    if (values.length === 0) await fault('needs a value with a weight above 0');
    if (axes.domain && DRAWN_WITHIN_DOMAIN.includes(axis)) await fault('is drawn within a domain; edit its file');
    await check(axis, [...new Set([...Object.keys(base.axes ?? {}), ...Object.keys(meanings)])], false);
    for (const [value] of values) await check(value, known(axis), Object.hasOwn(closed, axis));
  }

  const exclude: Mix['exclude'] = [];
  for (const [key, rules = []] of [['mix', base.exclude] as const, ['exclude', settings.exclude] as const]) {
    for (const rule of rules.map((given) => mapValues(given, (values) => [values].flat()))) {
      exclude.push(rule);
      await scope.resolve(key, () => checkRule(rule, axes, known));
    }
  }
  if (scope.hasFaults()) return undefined;

  const taxonomy: Taxonomy = {
    mix: {
      axes,
      pinned: Object.keys(settings.axes ?? {}).sort(),
      exclude,
      domains: {},
      skills_per_task: settings.skills_per_task ?? base.skills_per_task ?? [3, 4, 5],
      anchor_probability: settings.anchor_probability ?? base.anchor_probability ?? 0,
    },
    meanings,
    images: {},
    fixtures: {},
  };
  await scope.resolve('domains', async () => {
    for (const [name] of axes.domain ?? [])
      [taxonomy.mix.domains[name], taxonomy.images[name]] = await readDomain(domainFiles[name] as string);
  });
  await scope.resolve('fixtures', async () => {
    for (const [name] of (axes.fixture_kind ?? []).filter(([name]) => name !== NO_FIXTURE))
      taxonomy.fixtures[name] = validated(FixtureFile, await readYaml(fixtureFiles[name] as string));
  });
  await scope.resolve('exclude', () => sampler(taxonomy.mix));
  return taxonomy;
}

async function readMix(reference: string, folder: string): Promise<MixFile> {
  const layers = await Layers.read(reference, [], folder, 'mixes');
  return validated(MixFile, { data: layers.data as MixFile, folder, locate: (path) => layers.locate(path) });
}

/** The paths of the shipped files and the user's own, by name. The user's win. */
async function shelf(name: string, own: string[] = [], folder: string): Promise<Record<string, string>> {
  const shipped = (await readdir(packagePath('recipes', name))).map((file) => packagePath('recipes', name, file));
  const paths = [...shipped, ...(await Promise.all(own.map((path) => findYaml(path, folder, name))))];
  return Object.fromEntries(paths.map((path) => [parse(path).name, path]));
}

function checkRule(rule: Record<string, string[]>, axes: Mix['axes'], known: (axis: string) => string[]): void {
  for (const [axis, values] of Object.entries(rule)) {
    const drawn = lookup(axes, axis)?.map(([value]) => value);
    if (!drawn) throw new UsageError(`"${axis}" is not an axis with weights; ${suggest(axis, Object.keys(axes))}`);
    const accepted = [...new Set([...drawn, ...known(axis)])];
    const stray = values.find((value) => !accepted.includes(value));
    if (stray !== undefined) throw new UsageError(`"${stray}" is not a value of ${axis}; ${suggest(stray, accepted)}`);
  }
}

async function readDomain(path: string): Promise<[Domain, Image]> {
  const source = await readYaml(path);
  const { summary, image, skills, skill_type_weights, personas, anchors } = validated(DomainFile, source);
  const types = Object.keys(skills);
  const domain = {
    summary,
    skill_types: weighted({ ...Object.fromEntries(entriesOf(types)), ...skill_type_weights }),
    skills: mapValues(skills, weighted),
    personas: weighted(personas),
    anchors: weighted(anchors),
  };
  const faults: Violation[] = [];
  const needValue = (values: Weighted<string>, ...path: string[]) =>
    values.length > 0 || faults.push({ path, message: 'needs a value with a weight above 0' });
  needValue(domain.skill_types, 'skill_type_weights');
  needValue(domain.personas, 'personas');
  for (const [type, values] of Object.entries(domain.skills)) needValue(values, 'skills', type);
  for (const type of Object.keys(skill_type_weights).filter((type) => !types.includes(type)))
    faults.push({ path: ['skill_type_weights', type], message: `is not a skill type; ${suggest(type, types)}` });
  throwIfAny(source, faults);
  return [domain, await readImage(image, source.folder)];
}
