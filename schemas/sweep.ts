import { type Static, Type } from '@sinclair/typebox';
import { NAME_PATTERN, NAME_RULE, Named } from './fields.ts';

export const MAX_VARIANTS = 100;

export const Sweep = Named(
  Type.Unsafe<unknown[] | Record<string, Record<string, unknown>>>({
    type: ['array', 'object'],
    minItems: 1,
    uniqueItems: true,
    minProperties: 1,
    propertyNames: { pattern: NAME_PATTERN, rule: NAME_RULE },
    additionalProperties: { type: 'object' },
  }),
  {
    description: `Runs the stage once for each combination, up to ${MAX_VARIANTS}. An entry is a key with a list of values, or a name with a map of named settings.`,
  },
);
export type Sweep = Static<typeof Sweep>;
