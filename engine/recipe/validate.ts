import type { Static, TSchema } from '@sinclair/typebox';
import type { ErrorObject } from 'ajv';
import { checkerOf } from './checker.ts';
import { Faults, faultLine, type KeyPath, suggest } from './faults.ts';
import type { Source } from './yaml-file.ts';

export interface Violation {
  path: KeyPath;
  message: string;
}

/** Fills in the defaults, in place, and says what is wrong. */
export function violations(schema: TSchema, data: unknown): Violation[] {
  const check = checkerOf(schema);
  check(data);
  return (check.errors ?? []).filter(({ keyword }) => keyword !== 'if' && keyword !== 'propertyNames').map(explain);
}

export function validated<T extends TSchema>(schema: T, source: Source): Static<T> {
  throwIfAny(source, violations(schema, source.data));
  return source.data;
}

/** For a schema in which every key is optional or has a default. */
export function defaultsOf<T extends TSchema>(schema: T): Static<T> {
  const data = {};
  violations(schema, data);
  return data;
}

export function throwIfAny(source: Source, found: Violation[]): void {
  if (found.length > 0)
    throw new Faults(found.map(({ path, message }) => faultLine(source.locate(path), path, message)));
}

const TYPE_NAMES: Record<string, string> = {
  object: 'a map',
  array: 'a list',
  string: 'text',
  integer: 'a whole number',
  number: 'a number',
  boolean: 'true or false',
};

function explain({ keyword, params, instancePath, parentSchema, data, message, propertyName }: ErrorObject): Violation {
  const path = instancePath
    .split('/')
    .slice(1)
    .map((key) => key.replaceAll('~1', '/').replaceAll('~0', '~'));
  const given = JSON.stringify(data)?.slice(0, 80);
  switch (keyword) {
    case 'additionalProperties': {
      const key: string = params.additionalProperty;
      return { path: [...path, key], message: `unknown key; ${suggest(key, Object.keys(parentSchema?.properties))}` };
    }
    case 'required': {
      const choices = parentSchema?.properties?.[params.missingProperty]?.enum;
      const hint = choices ? `; accepted: ${choices.join(', ')}` : '';
      return { path: [...path, params.missingProperty], message: `is required${hint}` };
    }
    case 'enum':
      return { path, message: `${given} is not accepted; ${suggest(String(data), params.allowedValues)}` };
    case 'type':
      return {
        path,
        message: `must be ${[params.type]
          .flat()
          .map((type) => TYPE_NAMES[type] ?? type)
          .join(' or ')}, not ${given}`,
      };
    case 'pattern':
      // The value is not repeated: it may be a secret written in the wrong place.
      return { path: propertyName ? [...path, propertyName] : path, message: `must be ${parentSchema?.rule}` };
    default:
      return { path, message: `${message}, not ${given}` };
  }
}
