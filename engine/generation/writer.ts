import { Type } from '@sinclair/typebox';
import type { ServedModel } from '../../schemas/models.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { WriterPrompts } from '../../schemas/writing.ts';
import { lookup } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import type { Scope } from '../recipe/scope.ts';
import { validated } from '../recipe/validate.ts';
import { findYaml, readYaml } from '../recipe/yaml-file.ts';
import { type Commission, EMPTY_DRAFT, readScaffold, type Scaffold } from './draft.ts';
import type { Feedback } from './feedback.ts';
import { type Image, readImage, rebased, withPackages } from './images.ts';
import { resolveTaxonomy, type Taxonomy } from './mix.ts';
import { type Axes, sampler } from './sampler.ts';
import { promptFor, repairPrompt, STEPS, type WritingMethod } from './writing.ts';

/** A `generate` stage that has a model. */
export interface Writer {
  model: ServedModel;
  count: number;
  taxonomy: Taxonomy;
  feedback?: Feedback;
  method: WritingMethod;
  /** For every task if `image` is set, and otherwise for those with no domain. */
  image: Image;
  base_image?: string;
  scaffold: Scaffold;
  max_tokens: number;
  max_attempts: number;
  max_cost_usd?: number;
  agent_timeout_s: number;
}

export async function resolveWriter(settings: StageSettings<'generate'>, name: string, scope: Scope): Promise<Writer> {
  const { count, base_image, max_tokens, max_attempts, max_cost_usd, agent_timeout_s } = settings;
  const { validation, solution_runs, max_repairs, temperature, code_temperature } = settings;
  const taxonomy = await resolveTaxonomy(settings, scope);
  const model = await scope.model('model', name);
  if (model && model.provider !== 'openai') await scope.fault('model', `"${name}" must have the provider openai`);
  else if (model && max_cost_usd && !model.price) await scope.fault('max_cost_usd', `needs a price for "${name}"`);

  const prompts = await scope.resolve('prompts', (folder) => readPrompts(settings.prompts, folder));
  const writer = {
    model: model as ServedModel,
    count,
    taxonomy: (taxonomy && settings.image ? { ...taxonomy, images: {} } : taxonomy) as Taxonomy,
    feedback: await scope.resolve('feedback', () => resolveFeedback(settings.feedback, scope)),
    method: { prompts, validation, solution_runs, max_repairs, temperature, code_temperature },
    image: await scope.resolve('image', (folder) => readImage(settings.image ?? 'minimal', folder)),
    base_image,
    scaffold: await readScaffold(),
    max_tokens,
    max_attempts,
    max_cost_usd,
    agent_timeout_s,
  };
  if (taxonomy && !scope.hasFaults()) await scope.resolve('prompts', () => tryPrompts(writer));
  return writer;
}

async function resolveFeedback(given: StageSettings<'generate'>['feedback'], scope: Scope) {
  if (!given) return undefined;
  const { from, band, strength } = given;
  if (Number(band[0]) > Number(band[1])) throw new UsageError('band must start with its least value');
  return { ...(await scope.solved(['feedback', 'from'], from)), band, strength };
}

async function readPrompts(reference: string | undefined, folder: string): Promise<WriterPrompts> {
  const shipped = validated(WriterPrompts, await readYaml(packagePath('recipes', 'prompts', 'generate.yaml')));
  if (!reference) return shipped;
  const own = await readYaml(await findYaml(reference, folder, 'prompts'));
  return { ...shipped, ...validated(Type.Partial(WriterPrompts), own) };
}

/** A fault in a template shows before anything is spent. */
function tryPrompts(writer: Writer): void {
  const { prompts } = writer.method;
  const commission = commissionFor(sampler(writer.taxonomy.mix)(0, 0), writer);
  try {
    for (const { name } of STEPS) promptFor(name, prompts, EMPTY_DRAFT, commission);
    repairPrompt(prompts, 'flaky', '');
  } catch (error) {
    throw new UsageError(messageOf(error));
  }
}

export function commissionFor(axes: Axes, writer: Writer): Commission {
  const { taxonomy, base_image, scaffold, agent_timeout_s } = writer;
  const fixture = lookup(taxonomy.fixtures, String(axes.fixture_kind));
  const domain = String(axes.domain);
  const meaningOf = (axis: string, value: string) => {
    const own = lookup(lookup(taxonomy.meanings, axis) ?? {}, value);
    if (axis === 'domain') return own ?? lookup(taxonomy.mix.domains, domain)?.summary;
    return own ?? (axis === 'fixture_kind' ? fixture?.brief : undefined);
  };
  const lines = Object.entries(axes).flatMap(([axis, value]) => {
    if (value === null) return [];
    const text = [value].flat().join('; ');
    const meaning = meaningOf(axis, text)?.trim();
    return [`- ${axis}: ${text}${meaning ? `. ${meaning}` : ''}`];
  });
  const image = rebased(lookup(taxonomy.images, domain) ?? writer.image, base_image);
  return {
    axes,
    brief: lines.join('\n'),
    image: withPackages(image, fixture?.packages ?? []),
    fixture,
    scaffold,
    agent_timeout_s,
  };
}
