import type { ServedModel } from '../../schemas/models.ts';
import type { StageSettings, Uses } from '../../schemas/stages/index.ts';
import type { ResolvedSolver } from '../agent/solver.ts';
import { lookup, sum } from '../collections.ts';
import { mostTasksIn } from '../datasets/remote.ts';
import type { ModelSource, WeightsSource } from '../models/source.ts';
import type { Progress } from '../runs/plan.ts';
import type { analyze } from '../stages/analyze.ts';
import type { combine } from '../stages/combine.ts';
import type { evaluate } from '../stages/evaluate.ts';
import type { filter } from '../stages/filter.ts';
import type { generate } from '../stages/generate.ts';
import type { Import } from '../stages/import.ts';
import type { rl } from '../stages/rl.ts';
import type { sft } from '../stages/sft.ts';
import type { solve } from '../stages/solve.ts';
import type { StageKind } from '../stages/stage.ts';
import type { Ref, Store } from '../store/store.ts';
import type { Training } from '../training/training.ts';
import {
  assumedEpisode,
  assumedTask,
  LABEL,
  measuredEpisode,
  measuredTask,
  onDisk,
  TASK_BYTES,
  type UnitCost,
} from './unit-costs.ts';

/** Items that a stage has yet to make. A number that cannot be known yet is NaN, and so is all that follows from it. */
export interface Demand {
  count: number;
  each: UnitCost;
  /** Who charges for its tokens, if anyone. */
  server?: ServedModel;
  /** For all of the items. */
  max_cost_usd?: number;
}

/** What a stage's estimate may ask. */
export interface Outlook {
  store: Store;
  /** At most how many tasks a stage gives. */
  tasks(stage: string): number;
  parameters(source: WeightsSource): Promise<number>;
  progress(work: number): Progress;
  earlierEpisodes(model: string, harness: string): Promise<Ref[]>;
}

interface Forecast<Settings> {
  /** At most how many tasks it gives. */
  tasks?(settings: Settings, outlook: Outlook): number;
  demands?(settings: Settings, outlook: Outlook): Promise<Demand[]>;
}

type Resolved<Kind> = Kind extends StageKind<infer _, infer Settings> ? Settings : never;

const forecasts = {
  generate: {
    tasks: ({ count }) => count,
    async demands(settings, { store, progress }) {
      const { left, stored } = progress(0);
      const count = settings.count * left;
      if (!('model' in settings)) return [{ count, each: onDisk(TASK_BYTES.folder) }];
      const each = (await measuredTask(store, stored)) ?? assumedTask(settings);
      return [{ count, each, server: settings.model, max_cost_usd: settings.max_cost_usd }];
    },
  } satisfies Forecast<Resolved<typeof generate>>,

  import: {
    tasks: importedTasks,
    demands: async (source, { progress }) => [
      {
        count: importedTasks(source) * progress(0).left,
        each: onDisk(TASK_BYTES['found' in source ? 'folder' : 'packed']),
      },
    ],
  } satisfies Forecast<Import>,

  filter: {
    tasks({ tasks: stage, criteria }, { tasks }) {
      const { sample, split } = Object.fromEntries(criteria) as Pick<StageSettings<'filter'>, 'sample' | 'split'>;
      const share = split ? (split.shares[split.keep] ?? 0) / sum(Object.values(split.shares)) : 1;
      return atMost(Math.ceil(tasks(stage) * share), sample);
    },
  } satisfies Forecast<Resolved<typeof filter>>,

  combine: {
    tasks: ({ tasks: stages, mode, total }, { tasks }) =>
      atMost(sum(stages.map(tasks)), mode === 'balanced' ? total : undefined),
  } satisfies Forecast<Resolved<typeof combine>>,

  solve: {
    demands: async ({ model, ...suite }, outlook) => [await episodes(model, suite, 0, outlook)],
  } satisfies Forecast<Resolved<typeof solve>>,

  evaluate: {
    demands: ({ models, suites }, outlook) =>
      Promise.all(models.flatMap(({ source }, work) => suites.map((suite) => episodes(source, suite, work, outlook)))),
  } satisfies Forecast<Resolved<typeof evaluate>>,

  analyze: {
    demands: async ({ label }, { tasks, progress }) =>
      label ? [{ count: sum(label.tasks.map(tasks)) * progress(0).left, each: LABEL, server: label.model }] : [],
  } satisfies Forecast<Resolved<typeof analyze>>,

  sft: {
    // How many steps it takes is known only once its data is read.
    demands: async ({ training }, outlook) => [await checkpoints(training, 1, outlook)],
  } satisfies Forecast<Resolved<typeof sft>>,

  rl: {
    async demands({ training, steps, batching, solver }, outlook) {
      const { validation } = training;
      const scored = validation
        ? Math.ceil(steps / validation.every) * validation.attempts * outlook.tasks(validation.tasks)
        : 0;
      return [
        { count: steps * batching.groups_per_step * batching.group_size, each: assumedEpisode(solver) },
        { count: scored, each: assumedEpisode(validation?.solver ?? solver) },
        await checkpoints(training, steps, outlook),
      ];
    },
  } satisfies Forecast<Resolved<typeof rl>>,
};

export const forecastOf = (uses: Uses): Forecast<unknown> => lookup<Forecast<unknown>>(forecasts, uses) ?? {};

/** A limit bounds a count that is not known. */
const atMost = (count: number, limit = Number.POSITIVE_INFINITY) =>
  count <= limit || limit === Number.POSITIVE_INFINITY ? count : limit;

function importedTasks(source: Import): number {
  if ('found' in source) return source.found.length;
  if ('stamp' in source) return source.count;
  const selection = 'remote' in source ? 'selection' in source.remote && source.remote.selection : source.selection;
  const known = 'remote' in source ? mostTasksIn(source.remote) : undefined;
  return atMost(known ?? Number.NaN, selection ? selection.limit : undefined);
}

async function episodes(
  model: ModelSource | undefined,
  { tasks, attempts, solver }: { tasks: string; attempts: number; solver: ResolvedSolver },
  work: number,
  outlook: Outlook,
): Promise<Demand> {
  const { left, stored } = outlook.progress(work);
  const count = outlook.tasks(tasks) * attempts * left;
  if (solver.player !== 'model') return { count, each: assumedEpisode(solver) };
  const name = model?.provider === 'openai' ? model.model : model?.provider === 'huggingface' ? model.id : undefined;
  const harness = 'name' in solver.harness ? solver.harness.name : 'module';
  const known = stored.length > 0 || !name ? stored : await outlook.earlierEpisodes(name, harness);
  return {
    count,
    each: (await measuredEpisode(outlook.store, known)) ?? assumedEpisode(solver),
    server: model?.provider === 'openai' ? model : undefined,
    max_cost_usd: solver.max_cost_usd && solver.max_cost_usd * count,
  };
}

const WEIGHT_BYTES = 4;
const OPTIMIZER_BYTES = 8;

/** At the peak: the checkpoints that are kept, the newest, the next while it is written, and the best one's weights. */
async function checkpoints(
  { model, save_every, keep_last, validation }: Training,
  steps: number,
  outlook: Outlook,
): Promise<Demand> {
  const resumable = Math.min(keep_last, Math.floor((steps - 1) / save_every)) + 2;
  const bytes = resumable * (WEIGHT_BYTES + OPTIMIZER_BYTES) + (validation ? WEIGHT_BYTES : 0);
  return { count: 1, each: onDisk(bytes * (await outlook.parameters(model))) };
}
