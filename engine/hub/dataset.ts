import picomatch from 'picomatch';
import { groupBy, isRecord } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { suggest } from '../recipe/faults.ts';
import { askHub, filesAt, type HubFile, type HubSnapshot } from './snapshot.ts';

export interface DatasetRequest {
  dataset: string;
  revision?: string;
  config?: string;
  split?: string;
}

/** An entry under `configs` in a dataset's card. */
interface Config {
  config_name?: string;
  default?: boolean;
  data_dir?: string;
  data_files?: string | (string | { split: string; path: string | string[] })[];
}

type Splits = Map<string, HubFile[]>;

/** The most preferred first. A split is read in one format. */
const FORMATS = ['.parquet', '.jsonl', '.json'];
const NOT_DATA = /(^|\/)(\.|__|(config|dataset_infos?|dataset_dict)\.json$)/;
const SHARD = /^data\/([^/]+?)-\d{5}-of-\d{5}[^/]*$/;
const SPLIT_WORDS = {
  train: 'train|training',
  validation: 'validation|valid|dev|val',
  test: 'test|testing|eval|evaluation',
};

/** The files that hold the rows of one split, found as Python's `datasets` finds them. Nothing is downloaded. */
export function resolveDataset({ dataset, revision = 'main', config, split }: DatasetRequest): Promise<HubSnapshot> {
  return askHub({ type: 'dataset', repo: dataset }, revision, { config, split }, async (pinned, stop, card) => {
    const splits = splitsOf(await filesAt(pinned, stop), chooseConfig(dataset, card, config));
    const names = [...splits.keys()];
    const wanted = split ?? (names.length === 1 ? (names[0] as string) : 'train');
    const files = splits.get(wanted);
    if (!files) throw new UsageError(`${dataset} has no split "${wanted}"; ${suggest(wanted, names)}`);
    const format = FORMATS.find((ending) => files.some(({ path }) => path.endsWith(ending)));
    if (!format) throw new UsageError(`the split "${wanted}" of ${dataset} has no ${FORMATS.join(' or ')} file`);
    return { ...pinned, files: files.filter(({ path }) => path.endsWith(format)) };
  });
}

function chooseConfig(dataset: string, card: unknown, name: string | undefined): Config {
  const declared: Config[] = isRecord(card) && Array.isArray(card.configs) ? card.configs.filter(isRecord) : [];
  const configs = declared.length > 0 ? declared : [{}];
  const nameOf = ({ config_name = 'default' }: Config) => String(config_name);
  const chosen = name
    ? configs.find((config) => nameOf(config) === name)
    : configs.find((config) => configs.length === 1 || config.default || nameOf(config) === 'default');
  if (chosen) return chosen;
  const names = configs.map(nameOf);
  throw new UsageError(
    name
      ? `${dataset} has no config "${name}"; ${suggest(name, names)}`
      : `${dataset} needs a config; accepted: ${names.join(', ')}`,
  );
}

function splitsOf(all: HubFile[], { data_dir = '', data_files }: Config): Splits {
  const prefix = data_dir.replace(/^\.?\/?/, '').replace(/([^/])$/, '$1/');
  const files = all.filter(({ path }) => path.startsWith(prefix)).sort((a, b) => (a.path < b.path ? -1 : 1));
  const inner = ({ path }: HubFile) => path.slice(prefix.length);
  if (!data_files) return splitsByName(files, inner);
  const splits: Splits = new Map();
  for (const entry of [data_files].flat()) {
    const { split, path } = typeof entry === 'string' ? { split: 'train', path: entry } : entry;
    const matched = [path].flat().flatMap((pattern) => {
      const matches = picomatch(pattern);
      return files.filter((file) => matches(inner(file)));
    });
    splits.set(split, [...(splits.get(split) ?? []), ...matched]);
  }
  return splits;
}

/** With no word from the card: shards under data/, or else a split's name in a folder's name, or else in a file's. */
function splitsByName(all: HubFile[], pathOf: (file: HubFile) => string): Splits {
  const files = all.filter((file) => FORMATS.some((end) => file.path.endsWith(end)) && !NOT_DATA.test(pathOf(file)));
  const byWord = (after: string) => {
    const patterns = Object.entries(SPLIT_WORDS).map(
      ([split, words]) => [split, new RegExp(`(^|[-._ 0-9/])(${words})${after}`)] as const,
    );
    return (path: string) => patterns.find(([, pattern]) => pattern.test(path))?.[0];
  };
  for (const splitOf of [(path: string) => SHARD.exec(path)?.[1], byWord('([-._ 0-9][^/]*)?/'), byWord('[-._ 0-9]')]) {
    const splits = groupBy(files, (file) => splitOf(pathOf(file)) ?? '');
    splits.delete('');
    if (splits.size > 0) return splits;
  }
  return new Map([['train', files]]);
}
