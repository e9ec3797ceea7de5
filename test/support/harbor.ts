import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { onPath, run } from '../../engine/hosts/commands.ts';
import { cachePath } from '../../engine/paths.ts';
import { exists } from '../../engine/store/store.ts';

const VERSION = '0.26.0';

/** Harbor needs Python 3.12, which Debian 12 lacks. */
async function newEnvironment(folder) {
  for (const python of ['python3.13', 'python3.12'])
    if (!(await execa(python, ['-m', 'venv', '--clear', folder], { reject: false })).failed) return;
  const conda = (await onPath('micromamba')) ?? (await onPath('mamba')) ?? 'conda';
  const from = ['--override-channels', '--channel', 'conda-forge'];
  await run(conda, ['create', '--yes', '--quiet', '--prefix', folder, ...from, 'python=3.12', 'pip']);
}

async function harborPython() {
  const folder = cachePath('harbor', VERSION);
  const [python, marker] = [join(folder, 'bin', 'python'), join(folder, 'complete')];
  if (await exists(marker)) return python;
  await rm(folder, { recursive: true, force: true });
  await newEnvironment(folder);
  await run(python, ['-m', 'pip', 'install', '--quiet', `harbor==${VERSION}`]);
  await writeFile(marker, '');
  return python;
}

/** Runs Python where Harbor can be imported, and returns the JSON that it prints. */
export async function askHarbor(script, ...args) {
  const env = { HARBOR_TELEMETRY: '0', LITELLM_LOCAL_MODEL_COST_MAP: 'True' };
  return JSON.parse(await run(await harborPython(), ['-c', script, ...args], { env }));
}
