import { type TProperties, type TSchema, Type } from '@sinclair/typebox';

/** Names become folder names and workflow ids. */
export const NAME_PATTERN = '^[A-Za-z0-9][A-Za-z0-9_.-]{0,79}$';
export const NAME_RULE = 'up to 80 letters, digits, "_", "." and "-", starting with a letter or digit';

/** An object that rejects unknown keys. */
export const Strict = <P extends TProperties>(properties: P, options: object = {}) =>
  Type.Object(properties, { additionalProperties: false, ...options });

export const Choice = <const T extends string>(values: readonly T[], options: object = {}) =>
  Type.Unsafe<T>({ enum: values, ...options });

export const Named = <T extends TSchema>(value: T, options: object = {}) =>
  Type.Unsafe<Record<string, T['static']>>({
    type: 'object',
    propertyNames: { pattern: NAME_PATTERN, rule: NAME_RULE },
    additionalProperties: value,
    ...options,
  });

export const Text = (description: string, options: object = {}) =>
  Type.String({ minLength: 1, description, ...options });

export const VariableName = (description: string) =>
  Text(description, {
    pattern: '^[A-Za-z_][A-Za-z0-9_]*$',
    rule: 'the name of an environment variable, not the key itself',
  });

export const Count = (description: string, fallback?: number, maximum = 1e9) =>
  Type.Integer({ minimum: 1, maximum, default: fallback, description });

export const Positive = (description: string, fallback: number, maximum?: number) =>
  Type.Number({ exclusiveMinimum: 0, maximum, default: fallback, description });

/** Timers overflow at 24 days. */
export const MAX_SECONDS = 1_000_000;
export const Seconds = (description: string, fallback: number) => Positive(description, fallback, MAX_SECONDS);
