import { type Static, type TObject, type TSchema, Type } from '@sinclair/typebox';
import { NAME_PATTERN, NAME_RULE, Named, Strict, Text } from './fields.ts';
import { Gpus } from './gpus.ts';
import { type ModelSettings, providers } from './models.ts';
import { SandboxSettings } from './sandbox.ts';
import { type StageSettings, stageSchemas } from './stages/index.ts';
import { Sweep } from './sweep.ts';

/** A union told apart by one key, written so that only the chosen variant's faults are reported. */
const Tagged = <T>(tag: string, variants: Record<string, TObject>) =>
  Type.Unsafe<T>({
    type: 'object',
    required: [tag],
    properties: { [tag]: { enum: Object.keys(variants) } },
    allOf: Object.entries(variants).map(([name, variant]) => ({
      if: { required: [tag], properties: { [tag]: { const: name } } },
      // biome-ignore lint/suspicious/noThenProperty: JSON Schema's keyword
      then: variant,
    })),
  });

export const MAX_STAGES = 500;

const stageVariants = Object.fromEntries(
  Object.entries(stageSchemas).map(([uses, schema]) => [
    uses,
    { ...schema, properties: { ...schema.properties, sweep: Sweep } },
  ]),
);

const AnyStage = Tagged<StageSettings>('uses', stageVariants);

/** The schema to check a stage with. Its own kind's is much quicker to compile than all of them. */
export const schemaOfStage = (stage: unknown): TSchema =>
  Object.entries(stageVariants).find(([uses]) => uses === (stage as { uses?: unknown } | null)?.uses)?.[1] ?? AnyStage;

export const Recipe = Strict({
  name: Text('Names the run, and is its workflow id.', { pattern: NAME_PATTERN, rule: NAME_RULE }),
  extends: Type.Optional(Text('A recipe to start from, by path or shipped name.')),
  seed: Type.Integer({ default: 42, description: 'Seeds every stage that sets none.' }),
  budget_usd: Type.Optional(
    Type.Number({
      minimum: 0,
      description: 'Once the runs of this name have spent this much on served models, no more paid work starts.',
    }),
  ),
  max_outage_s: Type.Optional(
    Type.Number({
      minimum: 0,
      description: 'How long a stage waits out an outage: 6 hours on workers, and 10 minutes in a local run.',
    }),
  ),
  max_lost_share: Type.Number({
    minimum: 0,
    exclusiveMaximum: 1,
    default: 0,
    description: 'A stage that has lost no more than this share of its items is `done`, and is not run again.',
  }),
  sandbox: SandboxSettings,
  gpus: Gpus,
  models: Named(Tagged<ModelSettings>('provider', providers), { default: {}, description: 'Models, by name.' }),
  stages: Named(AnyStage, {
    minProperties: 1,
    maxProperties: MAX_STAGES,
    description: 'Stages, by name. The stages that each one names give the order.',
  }),
});
export type Recipe = Static<typeof Recipe>;

/** A recipe less what is in its stages, which are checked once their sweeps are expanded. */
export const RecipeOutline: TSchema = {
  ...Recipe,
  properties: { ...Recipe.properties, stages: { ...Recipe.properties.stages, additionalProperties: true } },
};
