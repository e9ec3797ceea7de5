import { readFile } from 'node:fs/promises';
import { type Static, Type } from '@sinclair/typebox';
import { messageOf, UsageError } from '../errors.ts';
import { lookUp } from '../hosts/lookups.ts';
import { suggest } from '../recipe/faults.ts';
import { violations } from '../recipe/validate.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import { decodeText } from '../text.ts';

const HARBOR_REGISTRY = 'https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json';
const TIMEOUT_MS = 120_000;

const Dataset = Type.Object({
  name: Type.String(),
  version: Type.String(),
  tasks: Type.Array(
    Type.Object({
      name: Type.String(),
      path: Type.String(),
      git_url: Type.String(),
      git_commit_id: Type.Optional(Type.Unsafe<string | null>({ type: ['string', 'null'] })),
    }),
    { minItems: 1 },
  ),
});
type Dataset = Static<typeof Dataset>;

/** The tasks of `name` or `name@version` in a Harbor registry.json. */
export async function registryTasks(
  reference: string,
  folder: string,
  registry = HARBOR_REGISTRY,
): Promise<Dataset['tasks']> {
  if (!/^https?:\/\//.test(registry))
    return find(reference, decodeText(await readFile(resolvePath(folder, registry)), registry));
  return lookUp(
    ['registry', registry, reference],
    `"${reference}" is not a folder, and ${registry} cannot be read`,
    async () => {
      const response = await fetch(registry, { signal: AbortSignal.timeout(TIMEOUT_MS) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      return find(reference, await response.text());
    },
  );
}

function find(reference: string, json: string): Dataset['tasks'] {
  const datasets = parseRegistry(json);
  const [name, version] = reference.split('@');
  const versions = datasets.filter((dataset) => dataset.name === name);
  // With no version: `head`, or else the highest.
  const newestFirst = versions.toSorted((a, b) => b.version.localeCompare(a.version, 'en', { numeric: true }));
  const dataset =
    versions.find((entry) => entry.version === (version ?? 'head')) ?? (version ? undefined : newestFirst[0]);
  if (!dataset) {
    const known = (versions.length > 0 ? versions : datasets).map((entry) => `${entry.name}@${entry.version}`);
    throw new UsageError(`"${reference}" is not a folder, nor in the registry; ${suggest(reference, known)}`);
  }
  const [fault] = violations(Dataset, dataset);
  if (fault) throw new UsageError(`in the registry's entry for ${reference}, ${fault.path.join('.')} ${fault.message}`);
  return dataset.tasks;
}

function parseRegistry(json: string): Dataset[] {
  try {
    const datasets: unknown = JSON.parse(json);
    if (!Array.isArray(datasets)) throw new Error('expected a list of datasets');
    return datasets.map((dataset) => ({ ...dataset, version: String(dataset.version) }));
  } catch (error) {
    throw new UsageError(`the registry is not a Harbor registry.json: ${messageOf(error)}`);
  }
}
