import { FILES_AT_ONCE, mapLimit } from '../engine/async.ts';
import { FatalError, messageOf, UsageError } from '../engine/errors.ts';
import { decimal } from '../engine/format.ts';
import { tidyEngine } from '../engine/hosts/housekeeping.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { loadConfig } from '../engine/runs/config.ts';
import { findGarbage, type Retention } from '../engine/runs/gc.ts';
import { runNames } from '../engine/runs/run.ts';
import { Store } from '../engine/store/store.ts';
import { locate } from './control.ts';
import { print, printJson, table } from './output.ts';

interface GcOptions {
  keep?: string;
  forget?: string[];
  minAge: string;
  dryRun?: boolean;
  config?: string;
  json?: boolean;
}

export async function gcCommand(options: GcOptions): Promise<void> {
  const store = new Store();
  if (!(await store.id())) throw new UsageError(`There is no store at ${store.root}.`);
  const { host } = await loadConfig(options.config);
  const garbage = await findGarbage(store, await retentionOf(store, options));
  let images: string[] = [];
  if (!options.dryRun) {
    for (const { refs } of garbage) await mapLimit(refs, FILES_AT_ONCE, (ref) => store.remove(ref));
    images = await tidyEngine(host, store).catch((error) => {
      console.log(`The container engine was left as it is: ${messageOf(error)}`);
      return [];
    });
  }

  if (options.json) {
    const freed = garbage.map(({ kind, refs, bytes }) => [kind, { items: refs.length, bytes: Math.round(bytes) }]);
    return printJson({ dry_run: Boolean(options.dryRun), freed: Object.fromEntries(freed), images });
  }
  const rows = garbage.map(({ kind, refs, bytes }) => [kind, String(refs.length), `${decimal(bytes / 1e6)} MB`]);
  if (images.length > 0) rows.push(['images', String(images.length)]);
  if (rows.length === 0) print('There is nothing to free. --keep and --forget give up earlier runs.');
  else print(table([[options.dryRun ? 'would free' : 'freed', 'items', 'size'], ...rows], 1));
}

async function retentionOf(store: Store, { keep, forget = [], minAge }: GcOptions): Promise<Retention> {
  if (keep !== undefined && !/^[1-9]\d*$/.test(keep)) throw new UsageError('--keep must be a whole number, 1 or more');
  if (!/^\d+(\.\d+)?$/.test(minAge)) throw new UsageError('--min-age must be a number of hours');
  const names = await runNames(store);
  for (const name of forget) {
    if (!names.includes(name)) throw new UsageError(`--forget ${name}: there is no such run; ${suggest(name, names)}`);
    if (await locate(store, name)) throw new FatalError(`${name} is running. Stop it first with: tmax cancel ${name}`);
  }
  return { keep: Number(keep ?? Number.POSITIVE_INFINITY), forget, min_age_ms: Number(minAge) * 3_600_000 };
}
