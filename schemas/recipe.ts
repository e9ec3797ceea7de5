import { type Static, type TObject, Type } from '@sinclair/typebox';
import { NAME_PATTERN, NAME_RULE, Named, Strict, Text } from './fields.ts';
import { type ModelSettings, providers } from './models.ts';
import { SandboxSettings } from './sandbox.ts';
import { type StageSettings, stageSchemas } from './stages/index.ts';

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

export const Recipe = Strict({
  name: Text('Names the run, and is its workflow id.', { pattern: NAME_PATTERN, rule: NAME_RULE }),
  extends: Type.Optional(Text('A recipe to start from, by path or shipped name.')),
  seed: Type.Integer({ default: 42, description: 'Seeds every stage that sets none.' }),
  sandbox: SandboxSettings,
  models: Named(Tagged<ModelSettings>('provider', providers), { default: {}, description: 'Models, by name.' }),
  stages: Named(Tagged<StageSettings>('uses', stageSchemas), {
    minProperties: 1,
    maxProperties: 500,
    description: 'Stages, by name. The stages that each one names give the order.',
  }),
});
export type Recipe = Static<typeof Recipe>;
