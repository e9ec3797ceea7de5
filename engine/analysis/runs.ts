import { basename } from 'node:path';
import type { Transcript } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { tally } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import { readHarborResult } from '../report/harbor-result.ts';
import type { ScoredEpisode } from '../report/metrics.ts';
import { priced, type ScoredManifest } from '../report/stage-result.ts';
import type { Store } from '../store/store.ts';
import { commandKinds, scriptsOf } from './commands.ts';

export interface AnalysedEpisode extends ScoredEpisode {
  /** A Harbor trial has none of these. */
  digest?: string;
  turns?: number;
  commands?: Record<string, number>;
}

/** The episodes of one model and harness. */
export interface Run {
  name: string;
  model?: string;
  harness: string;
  episodes: AnalysedEpisode[];
}

export function runsOfStage(stage: string, { entrants, episodes }: ScoredManifest, store: Store): Promise<Run[]> {
  return mapLimit(entrants, 1, async ({ model, suite, player }) => {
    const played = episodes.filter((episode) => episode.model === model && episode.suite === suite);
    return {
      name: [stage, model, suite].filter(Boolean).join('/'),
      model: model ?? player.model,
      harness: player.harness,
      episodes: await mapLimit(priced(played, player), FILES_AT_ONCE, async (episode) => {
        if (episode.outcome.kind === 'lost') return episode;
        const { messages } = await store.read<Transcript>(episode.ref, 'transcript.json');
        const turns = messages.filter(({ role }) => role === 'assistant').length;
        return { ...episode, turns, commands: tally(scriptsOf(messages).flatMap(commandKinds)) };
      }),
    };
  });
}

/** A job is known by its folder's name, or by its whole path if two have one name. */
export async function runsOfJobs(paths: string[], from: string): Promise<Run[]> {
  const isClear = new Set(paths.map((path) => basename(path))).size === paths.length;
  return (
    await mapLimit(paths, 1, (path) => runsOfJob(isClear ? basename(path) : path, resolvePath(from, path)))
  ).flat();
}

async function runsOfJob(name: string, folder: string): Promise<Run[]> {
  const cells = (await readHarborResult(folder))?.cells;
  if (!cells) throw new UsageError(`${displayPath(folder)} is not a Harbor job: it holds no trials`);
  return cells.map(({ model, suite, harness, episodes }) => ({
    name: [name, ...(cells.length > 1 ? [model, suite] : [])].join('/'),
    model,
    harness,
    // A job is saved with the recipe, so the text of its failures stays behind.
    episodes: episodes.map(({ task, outcome, stop, usage, cost_usd }) => {
      return { task, stop, usage, cost_usd, outcome: 'detail' in outcome ? { ...outcome, detail: '' } : outcome };
    }),
  }));
}
