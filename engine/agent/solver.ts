import assert from 'node:assert';
import { PromptOverrides, Prompts, type Solver } from '../../schemas/solver.ts';
import { lookup } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import type { Model, Sampling } from '../models/model.ts';
import { packagePath } from '../paths.ts';
import { suggest } from '../recipe/faults.ts';
import type { Scope } from '../recipe/scope.ts';
import { bundleModule, type UserModule } from '../recipe/user-module.ts';
import { throwIfAny, validated } from '../recipe/validate.ts';
import { findYaml, readYaml, resolvePath } from '../recipe/yaml-file.ts';
import type { Task } from '../tasks/task.ts';
import { template } from '../text.ts';
import { bashTool } from './bash-tool.ts';
import { commandTags } from './command-tags.ts';
import type { EpisodeSpec } from './episode.ts';
import type { Limits } from './loop.ts';
import { oracle } from './oracle.ts';
import { importHarness } from './user-harness.ts';

const BUILT_IN = { bash_tool: bashTool, command_tags: commandTags };

export type HarnessSource = { name: keyof typeof BUILT_IN; prompts: Prompts } | { module: UserModule };

/** Everything about how an episode is played that can change its result. It goes into keys whole. */
export type ResolvedSolver = { rules: EpisodeSpec['rules'] } & (
  | { player: 'nop' }
  | { player: 'oracle'; harness: HarnessSource }
  | { player: 'model'; harness: HarnessSource; limits: Limits; sampling: Omit<Sampling, 'seed'> }
);

export const needsModel = (harness: string): boolean => harness !== 'oracle' && harness !== 'nop';

export async function resolveSolver(settings: Solver & { play_as?: string }, scope: Scope): Promise<ResolvedSolver> {
  const { max_output_chars, timeout_multiplier, unsubmitted, max_steps, max_format_errors, command_timeout_s } =
    settings;
  const { temperature, top_p, max_tokens, max_context_tokens } = settings;
  const rules = { max_output_chars, timeout_multiplier, unsubmitted };
  const harness = async (key: string, name: string) => {
    const { prompts } = settings;
    const overrides =
      prompts === undefined ? undefined : await scope.resolve('prompts', (folder) => readPrompts(prompts, folder));
    return scope.resolve(key, (folder) => resolveHarness(name, folder, overrides));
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
  };
}

/** For the stages that are about a model. */
export async function resolveModelSolver(settings: Solver, scope: Scope): Promise<ResolvedSolver> {
  if (!needsModel(settings.harness))
    await scope.fault('harness', `"${settings.harness}" uses no model; it is for a solve stage`);
  return resolveSolver(settings, scope);
}

export async function resolveHarness(
  name: string,
  folder: string,
  overrides?: Partial<Prompts>,
): Promise<HarnessSource> {
  if (lookup(BUILT_IN, name)) {
    const defaults = validated(Prompts, await readYaml(packagePath('recipes', 'prompts', `${name}.yaml`)));
    return { name: name as keyof typeof BUILT_IN, prompts: { ...defaults, ...overrides } };
  }
  if (!/[./]/.test(name)) {
    const accepted = [...Object.keys(BUILT_IN), 'oracle', 'nop'];
    throw new UsageError(`"${name}" is not a harness or a module's path; ${suggest(name, accepted)}`);
  }
  if (overrides) throw new UsageError('a module brings its own prompts, so the stage cannot set prompts');
  return { module: await bundleModule(resolvePath(folder, name)) };
}

async function readPrompts(reference: string, folder: string): Promise<Partial<Prompts>> {
  const source = await readYaml(await findYaml(reference, folder, 'prompts'));
  const prompts = validated(PromptOverrides, source);
  // Both ways through each condition, so that a misspelt variable fails now and not hours into a run.
  const results = [0, 1].map((flag) => ({
    head: '.'.repeat(flag),
    omitted: flag,
    tail: '',
    exit_code: flag,
    timed_out: flag === 1,
  }));
  const samples = { task: [{ instruction: '' }], observation: results };
  const faults = (['task', 'observation'] as const).flatMap((key) => {
    try {
      samples[key].forEach(template(prompts[key] ?? ''));
      return [];
    } catch (error) {
      return [{ path: [key], message: messageOf(error) }];
    }
  });
  throwIfAny(source, faults);
  return prompts;
}

/** Returns what sets up each of a solver's episodes. */
export async function loadSolver(
  solver: ResolvedSolver,
  model?: Model,
): Promise<(task: Task, seed: number) => EpisodeSpec> {
  const { rules } = solver;
  if (solver.player === 'nop') return (task) => ({ task, rules, createAgent: () => undefined });
  const source = solver.harness;
  const harness = 'name' in source ? BUILT_IN[source.name](source.prompts) : await importHarness(source.module);
  if (solver.player === 'oracle') return (task) => ({ task, rules, createAgent: (step) => oracle(step, harness) });
  assert(model, 'A stage whose harness needs a model is refused without one.');
  const { limits, sampling } = solver;
  return (task, seed) => ({
    task,
    rules,
    createAgent: () => ({ harness, limits, conversation: model(harness.tools, { ...sampling, seed }) }),
  });
}
