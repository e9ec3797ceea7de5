import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { lookup } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { Env, TaskDefinition } from './task.ts';

/** As in Harbor, only a whole value is a reference. */
const REFERENCE = /^\$\{([^}:]+)(?::-(.*))?\}$/s;
const SECRET_NAME = /KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL|AUTH/i;
const URL_WITH_PASSWORD = /:\/\/[^/]*:[^/]*@/;

/** Tasks are untrusted, so these are all that they can see of the worker's environment. */
export const allowedVariables = ({ allow_env }: SandboxSettings): Env =>
  Object.fromEntries(
    Object.entries(process.env).flatMap(([name, value = '']) => (allow_env.includes(name) ? [[name, value]] : [])),
  );

/** The variables that a task refers to with no default. */
export function requiredVariables({ environment, steps }: TaskDefinition): string[] {
  const tables = [
    environment.env,
    ...steps.flatMap(({ verifier, solution }) => [verifier.env, verifier.environment?.env, solution?.env]),
  ];
  const references = tables.flatMap((env) => Object.values(env ?? {})).map((value) => REFERENCE.exec(value));
  return [
    ...new Set(references.flatMap((reference) => (reference?.[1] && reference[2] === undefined ? [reference[1]] : []))),
  ];
}

export function expand(env: Env, allowed: Env): Env {
  const expandValue = (value: string) => {
    const [, name, fallback] = REFERENCE.exec(value) ?? [];
    const expanded = name ? (lookup(allowed, name) ?? fallback) : value;
    if (expanded === undefined)
      throw new FatalError(`A task needs the variable ${name}, which is not set on this worker.`);
    return expanded;
  };
  return Object.fromEntries(Object.entries(env).map(([key, value]) => [key, expandValue(value)]));
}

/** A value as short as `1` or `true` is a switch, whatever its name. */
export const isSecret = ([name, value]: [string, string]): boolean =>
  value.length >= 8 && (SECRET_NAME.test(name) || URL_WITH_PASSWORD.test(value));

/** Puts each secret's name in place of its value. `longest` is the length of the longest value. */
export type Concealer = ((text: string) => string) & { longest: number };

export function concealer(allowed: Env): Concealer {
  const secrets = Object.entries(allowed).filter(isSecret);
  const conceal = (text: string) =>
    secrets.reduce((safe, [name, value]) => safe.replaceAll(value, () => `\${${name}}`), text);
  return Object.assign(conceal, { longest: Math.max(0, ...secrets.map(([, value]) => value.length)) });
}

/** Stands for the allowed variables in keys. A judge's model can change a score; its key cannot, and is left out. */
export function variablesKey(settings: SandboxSettings): string | undefined {
  const plain = Object.entries(allowedVariables(settings)).filter((entry) => !isSecret(entry));
  return settings.allow_env.length > 0 ? keyOf([settings.allow_env.toSorted(), Object.fromEntries(plain)]) : undefined;
}
