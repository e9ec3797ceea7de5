import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Gpus } from '../../schemas/gpus.ts';
import { keyOf } from '../hash.ts';
import { cachePath, packagePath } from '../paths.ts';
import { exists } from '../store/store.ts';
import { aptInstall, mustRun, onPath, run, type Say } from './commands.ts';

const CANDIDATES = ['python3', 'python3.14', 'python3.13', 'python3.12', 'python3.11'];
const SUITABLE = 'import sys, venv, ensurepip; sys.exit(sys.version_info < (3, 11))';

/** The interpreter of the learner's environment: `TMAX_PYTHON`, or one that set-up makes for these exact requirements. */
export async function learnerPython(say?: Say): Promise<string> {
  if (process.env.TMAX_PYTHON) return process.env.TMAX_PYTHON;
  const requirements = packagePath('learner', 'requirements.txt');
  const folder = cachePath('python', keyOf([await readFile(requirements, 'utf8')]).slice(0, 12));
  const python = join(folder, 'bin', 'python');
  // A virtual environment cannot be moved into place, so a marker tells a whole one from an interrupted one.
  const marker = join(folder, 'complete');
  if ((await exists(marker)) && (await exists(python))) return python;
  if (!say) throw mustRun("Local weights need the learner's Python environment.", 'tmax setup');

  const base =
    (await findPython()) ?? ((await aptInstall(['python3', 'python3-venv'], say)) ? await findPython() : undefined);
  if (!base) {
    const command =
      process.platform === 'darwin' ? 'brew install python@3.12' : 'sudo apt-get install python3 python3-venv';
    throw mustRun('The learner needs Python 3.11 or later, with venv.', command);
  }
  say(`Installing PyTorch and Transformers into ${folder}`);
  await run(base, ['-m', 'venv', '--clear', folder]);
  await run(python, ['-m', 'pip', 'install', '--quiet', '--requirement', requirements]);
  await writeFile(marker, '');
  return python;
}

async function findPython(): Promise<string | undefined> {
  for (const name of CANDIDATES) {
    const path = await onPath(name);
    if (
      path &&
      (await run(path, ['-c', SUITABLE]).then(
        () => true,
        () => false,
      ))
    )
      return path;
  }
  return undefined;
}

/** An image brings its own, and a cluster that shares the store is taken to share the cache too. */
export async function pythonFor({ python, launcher }: Gpus): Promise<string> {
  return python ?? (['local', 'slurm', 'srun'].includes(launcher) ? learnerPython() : 'python3');
}
