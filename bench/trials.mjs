import { resolve } from 'node:path';
import { readJsonLines } from '../dist/engine/json-lines.js';
import { exists } from '../dist/engine/store/store.js';

export const TIMINGS = resolve('../shared/data/episode-timings.jsonl');

/** The published tmax-9b trials, each with its task, its reward and how long its turns take at `speed`. */
export async function readTrials(path, speed = 1) {
  if (!(await exists(path))) {
    console.log(`Skipped: the published timings are not at ${path}`);
    process.exit();
  }
  const trials = [];
  for await (const { task, reward, model_s, command_s } of readJsonLines(path)) {
    const turns = model_s.map((reply_s, at) => ({ reply_s: reply_s / speed, command_s: (command_s[at] ?? 0) / speed }));
    trials.push({ task, reward, turns });
  }
  return trials;
}
