import assert from 'node:assert';
import type { Price } from '../../schemas/models.ts';
import type { Solver } from '../../schemas/solver.ts';
import { lookup } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { withCostLimit } from '../models/cost.ts';
import type { Model, Sampling } from '../models/model.ts';
import { type KeyPath, suggest } from '../recipe/faults.ts';
import type { Scope } from '../recipe/scope.ts';
import { bundleModule, type UserModule } from '../recipe/user-module.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import type { Step, Task } from '../tasks/task.ts';
import { bashTool } from './bash-tool.ts';
import { commandTags } from './command-tags.ts';
import type { EpisodeSpec } from './episode.ts';
import type { Limits } from './loop.ts';
import { oracle } from './oracle.ts';
import { compilePrompts, type HarnessPrompts, readPrompts, shippedPrompts } from './prompts.ts';
import { importHarness } from './user-harness.ts';

const BUILT_IN = { bash_tool: bashTool, command_tags: commandTags };

export type HarnessSource = { name: keyof typeof BUILT_IN; prompts: HarnessPrompts } | { module: UserModule };

/** Everything about how an episode is played that can change its result. It goes into keys whole. */
export type ResolvedSolver = { rules: EpisodeSpec['rules'] } & (
  | { player: 'nop' }
  | { player: 'oracle'; harness: HarnessSource }
  | { player: 'model'; harness: HarnessSource; limits: Limits; sampling: Omit<Sampling, 'seed'>; max_cost_usd?: number }
);

export const needsModel = (harness: string): boolean => harness !== 'oracle' && harness !== 'nop';

/** The longest episode that any of them plays. */
export const contextTokens = (solvers: ResolvedSolver[]): number =>
  Math.max(...solvers.map((solver) => (solver.player === 'model' ? solver.sampling.max_context_tokens : 0)));

export type SolverSettings = Solver & { play_as?: string; max_cost_usd?: number };

/** Where in the stage a setting was written. Its faults are reported there, and its paths start from that file. */
type Locate = (key: keyof SolverSettings) => string | KeyPath;

export async function resolveSolver(
  settings: SolverSettings,
  scope: Scope,
  locate: Locate = (key) => key,
): Promise<ResolvedSolver> {
  const { max_output_chars, timeout_multiplier, unsubmitted, max_steps, max_format_errors, command_timeout_s } =
    settings;
  const { temperature, top_p, max_tokens, max_context_tokens, max_cost_usd, prompts } = settings;
  const rules = { max_output_chars, timeout_multiplier, unsubmitted };
  const harness = async (key: 'harness' | 'play_as', name: string) => {
    const overrides =
      prompts === undefined
        ? undefined
        : await scope.resolve(locate('prompts'), (folder) => readPrompts(prompts, folder));
    return scope.resolve(locate(key), (folder) => resolveHarness(name, folder, overrides));
  };
  if (settings.harness === 'oracle')
    return { player: 'oracle', harness: await harness('play_as', settings.play_as ?? 'bash_tool'), rules };
  if (settings.play_as) await scope.fault('play_as', 'is only for the oracle harness');
  if (settings.harness === 'nop') return { player: 'nop', rules };
  return {
    player: 'model',
    harness: await harness('harness', settings.harness),
    rules,
    limits: { max_steps, max_format_errors, command_timeout_s },
    sampling: { temperature, top_p, max_tokens, max_context_tokens },
    max_cost_usd,
  };
}

/** For the stages that are about a model. */
export async function resolveModelSolver(
  settings: SolverSettings,
  scope: Scope,
  locate: Locate = (key) => key,
): Promise<ResolvedSolver> {
  await scope.resolve(locate('harness'), () => {
    if (!needsModel(settings.harness))
      throw new UsageError(`"${settings.harness}" uses no model; it is for a solve stage`);
  });
  return resolveSolver(settings, scope, locate);
}

/** For a set of tasks whose own settings, at `path` in the stage, replace the stage's. */
export function resolveSuiteSolver(
  stage: Partial<SolverSettings>,
  suite: Partial<SolverSettings>,
  path: KeyPath,
  scope: Scope,
): Promise<ResolvedSolver> {
  // Prompts are written for one harness.
  const inherited = (suite.harness ?? stage.harness) === stage.harness ? stage : { ...stage, prompts: undefined };
  const settings = { ...inherited, ...suite } as SolverSettings;
  return resolveModelSolver(settings, scope, (key) => (key in suite ? [...path, key] : key));
}

export async function resolveHarness(
  name: string,
  folder: string,
  overrides?: Partial<HarnessPrompts>,
): Promise<HarnessSource> {
  if (lookup(BUILT_IN, name)) {
    if (overrides?.tmax && name !== 'bash_tool')
      throw new UsageError("a prompt file in TMax's layout is for the bash_tool harness");
    return { name: name as keyof typeof BUILT_IN, prompts: { ...(await shippedPrompts(name)), ...overrides } };
  }
  if (!/[./]/.test(name)) {
    const accepted = [...Object.keys(BUILT_IN), 'oracle', 'nop'];
    throw new UsageError(`"${name}" is not a harness or a module's path; ${suggest(name, accepted)}`);
  }
  if (overrides) throw new UsageError('a module brings its own prompts, so the stage cannot set prompts');
  return { module: await bundleModule(resolvePath(folder, name)) };
}

/** Returns what sets up each of a solver's episodes. */
export async function loadSolver(
  solver: ResolvedSolver,
  model?: Model,
  price?: Price,
): Promise<(task: Task, seed: number) => EpisodeSpec> {
  const { rules } = solver;
  if (solver.player === 'nop') return (task) => ({ task, rules, createAgent: () => undefined });
  const source = solver.harness;
  const harness =
    'name' in source ? BUILT_IN[source.name](compilePrompts(source.prompts)) : await importHarness(source.module);
  if (solver.player === 'oracle') return (task) => ({ task, rules, createAgent: (step) => oracle(step, harness) });
  assert(model, 'A stage whose harness needs a model is refused without one.');
  const { limits, sampling, max_cost_usd } = solver;
  return (task, seed) => {
    let limited = model;
    const createAgent = (step: Step) => {
      // An episode's steps share one budget, and a try after an outage gets a whole one again.
      if (step === task.steps[0]) limited = withCostLimit(model, price, max_cost_usd);
      return { harness, limits, conversation: limited(harness.tools, { ...sampling, seed }) };
    };
    return { task, rules, createAgent };
  };
}
