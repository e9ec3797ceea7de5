import { cp, mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { keyOf } from '../../engine/hash.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { cachePath } from '../../engine/paths.ts';
import { Store } from '../../engine/store/store.ts';

const SCRIPT = 'learner/tests/tiny_model.py';

/** Made once, because importing PyTorch takes longer than most tests. */
async function tinyModelFolder() {
  const [python, cache] = [await learnerPython(), new Store(cachePath('test-tools'))];
  const name = `tiny-${keyOf([python, await readFile(SCRIPT, 'utf8')])}`;
  if (!(await cache.has(name))) await cache.commit(name, (folder) => execa(python, [SCRIPT, folder]));
  return cache.path(name);
}

export default async function ({ provide }) {
  const scratch = await mkdtemp(join(tmpdir(), 'tmax-test-'));
  await cp(await tinyModelFolder(), join(scratch, 'tiny'), { recursive: true });
  provide('scratch', scratch);
  return () => rm(scratch, { recursive: true, force: true });
}
