import { realpath } from 'node:fs/promises';
import { join } from 'node:path';
import type { Price } from '../../schemas/models.ts';
import type { Episode } from '../agent/outcome.ts';
import { costOf } from '../models/cost.ts';
import type { EpisodeEntry, Manifest } from '../stages/stage.ts';
import type { Result, Scores, SuiteMetrics } from './result.ts';

/** It holds no cost, so that a price reaches the key of no later stage. */
export type StoredEpisode = EpisodeEntry & Partial<Pick<Episode, 'stop' | 'usage'>>;

export interface Player {
  harness: string;
  /** A served model's name, or the id of the weights. */
  model?: string;
  price?: Price;
}

/** Who played a suite. `model` and `suite` are the names that an `evaluate` stage gives them. */
export interface Entrant {
  model?: string;
  suite?: string;
  player: Player;
}

/** The manifest of a `solve` or `evaluate` stage. */
export interface ScoredManifest extends Manifest {
  uses: 'solve' | 'evaluate';
  episodes: StoredEpisode[];
  entrants: Entrant[];
}

export const isScored = (manifest: Manifest): manifest is ScoredManifest => 'entrants' in manifest;

export const priced = (episodes: StoredEpisode[], { price }: Player) =>
  episodes.map((episode) => ({ ...episode, cost_usd: episode.usage && costOf(episode.usage, price) }));

export async function readStageResult(dir: string, manifest: ScoredManifest): Promise<Result> {
  const store = join(await realpath(dir), '..', '..');
  const cells = manifest.entrants.map(({ model, suite, player }) => {
    const metrics = (model && suite ? (manifest.metrics as Scores)[model]?.[suite] : manifest.metrics) as SuiteMetrics;
    const models = metrics.seeds?.variants ?? [model];
    const played = manifest.episodes.filter((episode) => models.includes(episode.model) && episode.suite === suite);
    return {
      model: model ?? player.model,
      suite,
      harness: player.harness,
      episodes: priced(played, player).map((episode) => ({ ...episode, dir: join(store, episode.ref) })),
      metrics,
    };
  });
  return { origin: manifest.uses, cells, gaps: manifest.losses ?? [] };
}
