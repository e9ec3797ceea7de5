import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { WeightsModel } from '../../schemas/models.ts';
import { FatalError, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { rememberedDigest } from '../hosts/digests.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { exists } from '../store/store.ts';
import type { HubSnapshot } from './hub.ts';
import { checkComplete, isModelFile } from './model-files.ts';

/** Weights in Hugging Face format. `id` stands for the content of their files. */
export type Weights = { provider: 'huggingface'; id: string } & ({ folder: string } | { hub: HubSnapshot });

export async function resolveWeights({ model, revision }: WeightsModel, from: string): Promise<Weights> {
  const folder = resolvePath(from, model);
  if (await exists(folder)) return { provider: 'huggingface', id: await digestFolder(folder), folder };
  if (!/^\w[\w.-]*(\/[\w.-]+)?$/.test(model)) throw new UsageError(`${displayPath(folder)} is not a folder`);
  const hub = await (await import('./hub.ts')).resolveSnapshot(model, revision);
  checkComplete(
    model,
    hub.files.map(({ path }) => path),
  );
  return { provider: 'huggingface', id: keyOf(hub.files), hub };
}

/** The weights' folder on this host, downloaded if need be. */
export async function localFolder(weights: Weights, signal: AbortSignal): Promise<string> {
  if ('hub' in weights) return (await import('./hub.ts')).downloadSnapshot(weights.hub, signal);
  if ((await digestFolder(weights.folder)) !== weights.id) {
    throw new FatalError(
      `The weights in ${weights.folder} changed after the run started. Run again to use the new ones.`,
    );
  }
  return weights.folder;
}

async function digestFolder(folder: string): Promise<string> {
  const names = (await readdir(folder)).filter(isModelFile).sort();
  checkComplete(displayPath(folder), names);
  const digests = names.map(async (name) => [name, await rememberedDigest(join(folder, name))]);
  return keyOf(await Promise.all(digests));
}
