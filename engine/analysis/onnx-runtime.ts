import { createRequire } from 'node:module';
import type * as Onnx from 'onnxruntime-common';
import pLimit from 'p-limit';
import { FatalError, messageOf } from '../errors.ts';
import { run } from '../hosts/commands.ts';
import { cachePath, packagePath } from '../paths.ts';
import { readJson, Store } from '../store/store.ts';

const PACKAGE = 'onnxruntime-node';

/** Stages that start together install it once. */
const inTurn = pLimit(1);

/** Idle threads would otherwise spin, on cores that a worker shares with its sandboxes. */
export const SESSION_OPTIONS = { extra: { session: { intra_op: { allow_spinning: '0' } } } };

/**
 * The copy that is installed beside this package, or else one in the user's cache. It is not a plain dependency because
 * it takes 300 MB, and its install script fails where it cannot download CUDA libraries that the CPU does not need.
 */
export async function onnxRuntime(): Promise<typeof Onnx> {
  try {
    return createRequire(import.meta.url)(PACKAGE);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'MODULE_NOT_FOUND') throw error;
  }
  const { peerDependencies } = await readJson<{ peerDependencies: Record<string, string> }>(
    packagePath('package.json'),
  );
  const wanted = `${PACKAGE}@${peerDependencies[PACKAGE]}`;
  const cache = new Store(cachePath('node'));
  await inTurn(async () => (await cache.has(wanted)) || cache.commit(wanted, (folder) => install(wanted, folder)));
  return createRequire(cache.path(wanted, 'package.json'))(PACKAGE);
}

const install = (wanted: string, folder: string) =>
  run('npm', ['install', '--ignore-scripts', '--no-audit', '--no-fund', '--prefix', folder, wanted]).catch((error) => {
    throw new FatalError(`Embeddings need ${wanted}, and npm cannot install it: ${messageOf(error)}`);
  });
