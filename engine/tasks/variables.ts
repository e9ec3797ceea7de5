import type { SandboxSettings } from '../../schemas/sandbox.ts';
import type { Env } from './task.ts';

/** Tasks are untrusted, so these are all that they can see of the worker's environment. */
export const allowedVariables = ({ allow_env }: SandboxSettings): Env =>
  Object.fromEntries(
    Object.entries(process.env).flatMap(([name, value = '']) => (allow_env.includes(name) ? [[name, value]] : [])),
  );
