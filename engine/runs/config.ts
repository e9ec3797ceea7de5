import { resolve } from 'node:path';
import * as shipped from '../../temporal.config.ts';
import { isRecord, lookup } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { Faults, faultLine, suggest } from '../recipe/faults.ts';
import { bundleModule, importModule } from '../recipe/user-module.ts';
import { displayPath } from '../recipe/yaml-file.ts';
import { exists } from '../store/store.ts';
import type { Config } from './results.ts';

const DEFAULTS: Record<string, Record<string, unknown>> = { ...shipped };
const ENGINES: Config['host']['engine'][] = ['docker', 'podman', 'none'];

/** The shipped temporal.config.ts, under what the user's own exports: the file given, or the working directory's. */
export async function loadConfig(given?: string): Promise<Config> {
  const path = resolve(given ?? 'temporal.config.ts');
  const place = displayPath(path);
  if (!(await exists(path))) {
    if (given) throw new UsageError(`--config ${given}: there is no such file`);
    return shipped;
  }
  const exported = await importModule(await bundleModule(path), 'config').catch((error) => {
    throw new UsageError(`${place}: ${messageOf(error)}`);
  });
  const { default: whole, ...named } = exported;
  const own: Record<string, unknown> = { ...(whole as object), ...named };
  const faults = Object.entries(own).flatMap(([section, values]) => sectionFaults(section, values, place));
  if (faults.length > 0) throw new Faults(faults);
  const merged = Object.entries(DEFAULTS).map(([section, values]) => [
    section,
    { ...values, ...(own[section] as object) },
  ]);
  return Object.fromEntries(merged);
}

function sectionFaults(section: string, values: unknown, place: string): string[] {
  const defaults = lookup(DEFAULTS, section);
  if (!defaults) return [faultLine(place, [section], `unknown key; ${suggest(section, Object.keys(DEFAULTS))}`)];
  if (!isRecord(values)) return [faultLine(place, [section], 'must be an object')];
  return Object.entries(values).flatMap(([key, value]) => {
    const fault = Object.hasOwn(defaults, key)
      ? valueFault(key, value, defaults[key])
      : `unknown key; ${suggest(key, Object.keys(defaults))}`;
    return fault ? [faultLine(place, [section, key], fault)] : [];
  });
}

/** A key's unit says what it takes. */
function valueFault(key: string, value: unknown, fallback: unknown): string | false {
  const number = typeof value === 'number' ? value : Number.NaN;
  if (key === 'engine') return !ENGINES.some((name) => name === value) && `must be one of ${ENGINES.join(', ')}`;
  if (typeof fallback === 'string') return value !== fallback && 'is fixed; keep fleets apart with namespaces';
  if (key.endsWith('_gb')) return !(number >= 0) && 'must be a number, 0 or more';
  if (key.endsWith('_s')) return !(number > 0 && number <= 1e8) && 'must be a number of seconds, over 0 and up to 1e8';
  return !(Number.isInteger(number) && number > 0 && number <= 1e6) && 'must be a whole number from 1 to 1e6';
}
