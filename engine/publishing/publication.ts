import type { Uses } from '../../schemas/stages/index.ts';
import type { WeightsSource } from '../models/source.ts';

export type Subject = { tasks: string } | { episodes: string } | { model: WeightsSource & { provider: 'stage' } };

/** `endpoint` only tells one Hub from another in keys. A worker uses its own `HF_ENDPOINT`. */
export type Destination = { repo: string; private: boolean; endpoint?: string } | { folder: string };

/** A `publish` stage, resolved. */
export interface Publication {
  subject: Subject;
  destination: Destination;
  scores: string[];
  license?: string;
  include_truth: boolean;
  include_inputs: boolean;
  /** Added once the other stages are resolved. */
  provenance?: Provenance;
}

/** How the subject and its scores were made, with nothing of this host in it. */
export interface Provenance {
  /** Each stage comes after those that it needs. `sources` are the stages, models and datasets that it names. */
  lineage: { name: string; uses: Uses; sources: string[]; model?: string }[];
  /** The recipe and the small files that it names, by path in the publication. */
  files: Record<string, string>;
  /** The `import` stages whose tasks go beside the recipe, by path in the publication. */
  inputs: Record<string, string>;
  /** What the recipe names and the publication lacks, by path in the publication. */
  missing: string[];
  /** The Hub model that the subject was trained from. */
  base_model?: string;
}

export const RECIPE_FOLDER = 'recipe';
export const RECIPE_FILE = `${RECIPE_FOLDER}/recipe.yaml`;
/** A recipe that starts so marks a folder as one that may be written over. */
export const RECIPE_HEADING = '# Published by tmax-engine';

/** On the Hub, files have no modes or links and a repository holds only so many, so there the tasks are one archive. */
export const tasksPath = (destination: Destination): string => ('repo' in destination ? 'tasks.tar.gz' : 'tasks');
