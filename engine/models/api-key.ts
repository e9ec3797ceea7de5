import type { ServedModel } from '../../schemas/models.ts';
import { AccessError } from '../errors.ts';

/** Read on the worker at the last moment, so that it reaches no history, store or log. */
export function apiKey({ api_key_env }: ServedModel): string | undefined {
  const key = api_key_env && process.env[api_key_env]?.trim();
  if (api_key_env && !key)
    throw new AccessError(`The environment variable ${api_key_env}, which api_key_env names, is not set.`);
  return key;
}
