import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { writeJsonLines } from '../json-lines.ts';
import { checkpointFolder } from '../models/source.ts';
import type { Gathered } from '../stages/stage.ts';
import { type Ref, type Store, writeJson } from '../store/store.ts';
import type { Checkpoints } from './checkpoints.ts';
import type { Collapse } from './collapse.ts';
import type { StepMetrics } from './history.ts';

interface Ending {
  /** Of the checkpoint that is passed on. */
  step: number;
  history: StepMetrics[];
  collapse?: Collapse;
  rollbacks: number;
  workspace: Ref;
}

/** training.json, beside the weights. */
export interface TrainingRecord extends Ending {
  id: string;
  checkpoints: Record<number, string>;
}

export const resultRef = (key: string): Ref => `weights/${key}`;

/** The result is a model folder, with each checkpoint that was kept in a folder under it. */
export function commitResult(
  store: Store,
  key: string,
  checkpoints: Pick<Checkpoints, 'steps' | 'export'>,
  ending: Ending,
): Promise<void> {
  return store.commit(resultRef(key), async (draft) => {
    const record: TrainingRecord = { ...ending, id: await checkpoints.export(ending.step, draft), checkpoints: {} };
    for (const step of checkpoints.steps.filter((kept) => kept <= ending.history.length))
      record.checkpoints[step] = await checkpoints.export(step, join(draft, checkpointFolder(step)));
    await writeJson(join(draft, 'training.json'), record);
    await writeJsonLines(join(draft, 'metrics.jsonl'), ending.history);
  });
}

export async function gatherResult(
  store: Store,
  key: string,
  trained_on: string[],
  summarize: (history: StepMetrics[]) => Promise<object>,
): Promise<Gathered> {
  const ref = resultRef(key);
  const { id, step, history, collapse, rollbacks, workspace, checkpoints } = await store.read<TrainingRecord>(
    ref,
    'training.json',
  );
  const files = await readdir(store.path(ref));
  return {
    metrics: {
      steps: history.length,
      ...(await summarize(history)),
      checkpoint: step,
      validation_reward: history[step - 1]?.validation_reward,
      rollbacks: rollbacks || undefined,
      collapsed_at: collapse?.step,
    },
    losses: collapse && [
      `Training collapsed at step ${collapse.step}: ${collapse.reason}. The checkpoint of step ${step} is passed on. ` +
        'To go on, change collapse.action or collapse.max_rollbacks.',
    ],
    weights: { ref, id, checkpoints, trained_on },
    links: { ...Object.fromEntries(files.map((file) => [file, `${ref}/${file}`])), training: workspace },
  };
}
