import { randomUUID } from 'node:crypto';
import { link, mkdir, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { checkComplete, isModelFile } from '../models/model-files.ts';
import { exists, namesIn } from '../store/store.ts';
import { outputFolder, type Rl, type Sft, stateFolder } from './flags.ts';
import { sftMarker } from './processes.ts';

/** The folders of whole weights that RL has saved, by step. Each start of it makes new folders, named by the time. */
export async function rlCheckpoints({ steps }: Rl, scratch: string): Promise<Map<number, string>> {
  const found = new Map<number, string>();
  const add = async (step: number, folder: string) => {
    if (await exists(join(folder, '.checkpoint_complete'))) found.set(step, folder);
  };
  for (const run of (await namesIn(outputFolder(scratch))).sort()) {
    const folder = join(outputFolder(scratch), run);
    if (!run.endsWith('_checkpoints')) await add(steps, folder);
    else for (const name of await namesIn(folder)) await add(Number(name.replace('step_', '')), join(folder, name));
  }
  return found;
}

/** Undefined until training has finished. Files decide, because RL can fail after it has saved them. */
export async function finalWeights(stage: Rl | Sft, scratch: string): Promise<string | undefined> {
  if (stage.uses === 'rl') return (await rlCheckpoints(stage, scratch)).get(stage.steps);
  const [run] = await namesIn(outputFolder(scratch));
  return run && (await exists(sftMarker(scratch))) ? join(outputFolder(scratch), run) : undefined;
}

/** RL that was killed between its last state and its weights refuses to resume, so it must go back a state. */
export async function dropLastState(scratch: string): Promise<void> {
  const folder = stateFolder(scratch);
  const states = (await namesIn(folder)).filter((name) => name.startsWith('global_step'));
  const last = states.sort((a, b) => a.localeCompare(b, 'en', { numeric: true })).at(-1) ?? '';
  await rm(states.length > 1 ? join(folder, last) : folder, { recursive: true, force: true });
}

/** Folders of weights by step, in the shape that a training stage's result is made from. */
export function exportable(folders: Map<number, string>, steps: number[]) {
  const ids = new Map([...folders.keys()].map((step) => [step, randomUUID()]));
  return {
    steps,
    async export(step: number, target: string): Promise<string> {
      const folder = folders.get(step) as string;
      const names = (await readdir(folder)).filter(isModelFile);
      checkComplete(folder, names);
      await mkdir(target, { recursive: true });
      for (const name of names) await link(join(folder, name), join(target, name));
      return ids.get(step) as string;
    },
  };
}
