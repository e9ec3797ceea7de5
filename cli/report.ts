import { join } from 'node:path';
import { ignoring, UsageError } from '../engine/errors.ts';
import type { Manifest } from '../engine/stages/stage.ts';
import { readJson } from '../engine/store/store.ts';
import { print, printJson } from './output.ts';
import { formatMetrics } from './scores.ts';

export async function reportCommand(dir: string, { json }: { json?: boolean }): Promise<void> {
  const manifest = await readJson<Manifest>(join(dir, 'manifest.json')).catch(ignoring('ENOENT', 'ENOTDIR'));
  if (!manifest?.metrics) throw new UsageError(`${dir} is not a stage's folder: it has no manifest.json with metrics`);
  if (json) printJson(manifest.metrics);
  else print(formatMetrics(manifest));
  if (manifest.status !== 'done') process.exitCode = 1;
}
