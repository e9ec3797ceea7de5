import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { keyOf } from '../../engine/hash.ts';
import { run } from '../../engine/hosts/commands.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { cachePath } from '../../engine/paths.ts';
import { exists } from '../../engine/store/store.ts';

/** The interpreter of an environment that holds these pinned packages. */
export async function pythonWith(...packages) {
  const folder = cachePath('test-tools', keyOf(packages).slice(0, 12));
  const [python, marker] = [join(folder, 'bin', 'python'), join(folder, 'complete')];
  if (await exists(marker)) return python;
  await run(await learnerPython(), ['-m', 'venv', '--clear', folder]);
  await run(python, ['-m', 'pip', 'install', '--quiet', '--no-compile', ...packages]);
  await writeFile(marker, '');
  return python;
}
