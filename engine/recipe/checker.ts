import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import type { TSchema } from '@sinclair/typebox';
import type { Ajv, Options, ValidateFunction } from 'ajv';
import { once } from '../collections.ts';
import { keyOf } from '../hash.ts';
import { packagePath } from '../paths.ts';

export const AJV_OPTIONS: Options = {
  allErrors: true,
  useDefaults: true,
  verbose: true,
  strict: false,
  strictNumbers: true,
  meta: false,
  validateSchema: false,
};

const load = createRequire(import.meta.url);
const ajv = once((): Ajv => new (load('ajv').Ajv)(AJV_OPTIONS));
const checkers = new WeakMap<TSchema, ValidateFunction>();

/** Named by the schema's content, so that a file can never check against an older one. */
export const precompiledPath = (schema: TSchema): string => packagePath('dist', 'checks', `${keyOf(schema)}.cjs`);

/** Compiling a schema takes far longer than using it once, so the build compiles the common ones. */
export function checkerOf(schema: TSchema): ValidateFunction {
  const known = checkers.get(schema);
  if (known) return known;
  const path = precompiledPath(schema);
  const checker = existsSync(path) ? load(path) : ajv().compile(schema);
  checkers.set(schema, checker);
  return checker;
}
