import { readFile } from 'node:fs/promises';
import { PRODUCTS } from '../../schemas/stages/index.ts';
import type { Episode } from '../agent/outcome.ts';
import { ignoring } from '../errors.ts';
import { parseObject } from '../models/model.ts';
import type { ModelSource } from '../models/source.ts';
import type { ResolvedStage } from '../recipe/load.ts';
import { flatScores, type Scores, type SuiteMetrics } from '../report/result.ts';
import type { Evaluate } from '../stages/evaluate.ts';
import { itemRef, type Ref } from '../store/store.ts';
import type { StepMetrics } from '../training/history.ts';
import type { ConfinedStore } from './confinement.ts';
import { type Episodes, scannedEpisodes } from './episodes.ts';
import type { EpisodeSet, Stage } from './run.ts';
import type { StageLog } from './run-log.ts';
import { inputsOf, type Sources } from './stage-inputs.ts';
import { readTranscript, type StoredResult } from './stored-result.ts';
import { TrainingEpisodes } from './training-episodes.ts';
import { glanceAt } from './transcript.ts';

/** How a stage has ended, as far as is known. */
export interface Ending extends Pick<Stage, 'ref' | 'metrics' | 'notes'> {
  result?: StoredResult;
}

/** One stage of one run. It outlives a request, so that what has been scanned for it is kept. */
export class StoredStage {
  readonly #store: ConfinedStore;
  readonly #folder: Ref;
  readonly #stage: ResolvedStage;
  readonly #log: () => Promise<StageLog>;
  readonly #played: Episodes;
  #trained?: TrainingEpisodes;

  constructor(store: ConfinedStore, folder: Ref, stage: ResolvedStage, log: () => Promise<StageLog>) {
    this.#store = store;
    this.#folder = folder;
    this.#stage = stage;
    this.#log = log;
    this.#played = loggedEpisodes(store, log);
  }

  at({ result, ...ending }: Ending): Stage {
    const { name, uses, needs, seed, settings } = this.#stage;
    const trains = PRODUCTS[uses] === 'weights';
    return {
      ...{ name, uses, needs, seed, settings, ...ending },
      inputs: inputsOf(this.#stage),
      sets: () => (trains ? this.#trainingSets(result) : this.#playedSets(result, ending.metrics)),
      training: trains ? async () => (await result?.training()) ?? { history: await this.#history() } : undefined,
      corpus: PRODUCTS[uses] === 'tasks' ? result : undefined,
    };
  }

  async #playedSets(result: StoredResult | undefined, metrics: object | undefined): Promise<EpisodeSet[]> {
    const { uses, settings, models: players } = this.#stage;
    const { tasks } = settings as { tasks?: string };
    if (uses !== 'solve' && uses !== 'evaluate') return [];
    if (!result || !metrics) {
      const hasPlayed = (await this.#log()).episodes.size > 0;
      return hasPlayed ? [{ name: 'played so far', kind: 'unfinished', players, tasks, episodes: this.#played }] : [];
    }
    if (uses === 'solve') {
      const episodes = result.episodes();
      return [{ name: 'episodes', kind: 'scored', players, tasks, metrics: metrics as SuiteMetrics, episodes }];
    }
    const { models, suites } = settings as Evaluate;
    return flatScores(metrics as Scores).map((cell) => {
      const names = cell.metrics.seeds?.variants ?? [cell.model];
      return {
        ...cell,
        name: `${cell.model} on ${cell.suite}`,
        kind: 'scored',
        players: models.filter(({ name }) => names.includes(name)).map(({ source }) => source),
        tasks: suites.find(({ name }) => name === cell.suite)?.tasks,
        episodes: result.episodes(cell.model, cell.suite),
      };
    });
  }

  async #trainingSets(result: StoredResult | undefined): Promise<EpisodeSet[]> {
    const { name: stage, settings } = this.#stage;
    const { tasks, training } = settings as Sources & { tasks?: string };
    const record = await result?.training();
    const workspace = record?.workspace ?? (await this.#store.find<Ref>(this.#folder, `${stage}.workspace.json`));
    if (!workspace) return [];
    this.#trained ??= new TrainingEpisodes(this.#store, workspace);
    const trained = this.#trained;
    if (record) trained.lastStep = record.history.length;
    const player = (step?: number): ModelSource[] => [{ provider: 'stage', stage, step }];
    const sets = (await trained.parts('validation')).map(
      (part): EpisodeSet => ({
        name: `validation at step ${part.step}`,
        kind: 'validation',
        players: player(part.step),
        tasks: training?.validation?.tasks,
        episodes: trained.validation(part),
      }),
    );
    if ((await trained.parts('step')).length === 0) return sets;
    return [{ name: 'rollouts', kind: 'rollouts', players: player(), tasks, episodes: trained.rollouts }, ...sets];
  }

  /** The file has the steps of earlier runs too. TMax's own trainer writes none, so its steps come from the events. */
  async #history(): Promise<StepMetrics[]> {
    const path = this.#store.path(this.#folder, `${this.#stage.name}.metrics.jsonl`);
    const text = await readFile(path, 'utf8').catch(ignoring('ENOENT'));
    if (text === undefined) return (await this.#log()).steps;
    // The last line may be half written.
    const rows = text.split('\n').map(parseObject);
    return rows.filter((row): row is StepMetrics => 'step' in row);
  }
}

/** Of a stage with no result, newest first. */
function loggedEpisodes(store: ConfinedStore, log: () => Promise<StageLog>): Episodes {
  let tasks = new Map<string, string>();
  const transcript = ({ id }: { id: string }) => readTranscript(store, store.path(itemRef('episodes', id)));
  return scannedEpisodes(
    async () => {
      tasks = (await log()).episodes;
      return [...tasks.keys()].reverse().map((name) => ({ name }));
    },
    async ({ name: id }) => {
      const episode = await store.find<Episode>(itemRef('episodes', id), 'episode.json');
      if (!episode) return [];
      const { outcome, stop, usage } = episode;
      const glance = glanceAt((await transcript({ id }))?.messages ?? []);
      return [{ id, task: tasks.get(id) ?? '', outcome, stop, usage, glance }];
    },
    transcript,
  );
}
