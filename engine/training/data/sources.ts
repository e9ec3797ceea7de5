import { stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { type DataSettings, Filters, type SourceSettings } from '../../../schemas/stages/sft-data.ts';
import { isRecord } from '../../collections.ts';
import { ignoring, UsageError } from '../../errors.ts';
import { rememberedDigest } from '../../hosts/digests.ts';
import type { HubSnapshot } from '../../hub/snapshot.ts';
import type { KeyPath } from '../../recipe/faults.ts';
import type { Scope } from '../../recipe/scope.ts';
import { displayPath, resolvePath } from '../../recipe/yaml-file.ts';
import { namesIn } from '../../store/store.ts';

export interface LocalFile {
  path: string;
  digest: string;
}

export type Origin = { stage: string } | { files: LocalFile[] } | { hub: HubSnapshot };

/** One part of a mixture, pinned. */
export interface MixtureSource {
  /** For messages. */
  name: string;
  origin: Origin;
  selection: Selection;
}

export type Selection = Filters & Pick<SourceSettings, 'count' | 'fraction'>;

const ORIGIN_KEYS = ['from', 'file', 'dataset'] as const;
const DATASET_KEYS = ['revision', 'config', 'split'] as const;

export async function resolveSources(settings: DataSettings, scope: Scope): Promise<MixtureSource[]> {
  const { episodes } = settings;
  const sources: MixtureSource[] = [];
  for (const [index, entry] of [episodes].flat().entries()) {
    const path = Array.isArray(episodes) ? ['episodes', String(index)] : ['episodes'];
    const source: SourceSettings = isRecord(entry) ? entry : { from: entry };
    const filters = Object.keys(Filters.properties).map((name) => {
      const key = name as keyof Filters;
      return [key, source[key] ?? settings[key]];
    });
    const { count, fraction, from, file, dataset } = source;
    const selection: Selection = { ...Object.fromEntries(filters), count, fraction };
    await scope.resolve(path, () => check({ ...source, ...selection }));
    const origin = await originOf(source, (key) => (isRecord(entry) ? [...path, key] : path), scope);
    sources.push({ name: from ?? file ?? dataset ?? '', origin, selection });
  }
  return sources;
}

function check(source: SourceSettings): void {
  const { count, fraction, dataset, min_turns = 1, max_turns = min_turns } = source;
  if (ORIGIN_KEYS.filter((key) => key in source).length !== 1)
    throw new UsageError(`needs exactly one of ${ORIGIN_KEYS.join(', ')}`);
  const stray = DATASET_KEYS.find((key) => key in source);
  if (stray && !dataset) throw new UsageError(`has ${stray}, which is only for a dataset`);
  if (count && fraction) throw new UsageError('has both count and fraction; give one');
  if (min_turns > max_turns) throw new UsageError('has a min_turns above its max_turns');
}

async function originOf(source: SourceSettings, locate: (key: string) => KeyPath, scope: Scope): Promise<Origin> {
  const { from = '', file, dataset, revision, config, split } = source;
  if (file !== undefined)
    return { files: await scope.resolve(locate('file'), (folder) => findFiles(resolvePath(folder, file))) };
  if (dataset === undefined) return { stage: await scope.stage(locate('from'), from, 'episodes') };
  const { resolveDataset } = await import('../../hub/dataset.ts');
  return { hub: await scope.resolve(locate('dataset'), () => resolveDataset({ dataset, revision, config, split })) };
}

async function findFiles(pattern: string): Promise<LocalFile[]> {
  const found = await stat(pattern).catch(ignoring('ENOENT'));
  if (found?.isDirectory()) throw new UsageError(`${displayPath(pattern)} is a folder; name its files, as in *.jsonl`);
  const paths = found ? [pattern] : await matching(pattern);
  if (paths[0] === undefined) throw new UsageError(`${displayPath(pattern)} matches no file`);
  // One row shows most faults of a file's form, before anything is spent.
  const { demonstrationsIn } = await import('./files.ts');
  for await (const _ of demonstrationsIn(paths[0], displayPath(paths[0]))) break;
  const files: LocalFile[] = [];
  for (const path of paths) files.push({ path, digest: await rememberedDigest(path) });
  return files;
}

async function matching(pattern: string): Promise<string[]> {
  const matches = (await import('picomatch')).default(basename(pattern));
  const names = await namesIn(dirname(pattern));
  return names
    .filter((name) => matches(name))
    .sort()
    .map((name) => join(dirname(pattern), name));
}
