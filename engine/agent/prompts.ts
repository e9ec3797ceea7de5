import { realpath } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { type GitFile, PromptOverrides, Prompts, TmaxPrompts } from '../../schemas/solver.ts';
import { ignoring, messageOf, UsageError } from '../errors.ts';
import { packagePath } from '../paths.ts';
import { throwIfAny, validated } from '../recipe/validate.ts';
import { findYaml, readYaml } from '../recipe/yaml-file.ts';
import { template } from '../text.ts';
import type { Wording } from './harness.ts';
import { tmaxWording } from './tmax-prompts.ts';

/** A file in TMax's layout replaces everything but the tool's description, which it does not hold. */
export type HarnessPrompts = Prompts & { tmax?: TmaxPrompts };

export const shippedPrompts = async (harness: string): Promise<Prompts> =>
  validated(Prompts, await readYaml(packagePath('recipes', 'prompts', `${harness}.yaml`)));

export async function readPrompts(reference: string | GitFile, folder: string): Promise<Partial<HarnessPrompts>> {
  const path = typeof reference === 'string' ? findYaml(reference, folder, 'prompts') : fetchFile(reference);
  const source = await readYaml(await path);
  if ('instance_template' in source.data) return { tmax: validated(TmaxPrompts, source) };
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

async function fetchFile({ git, commit, path }: GitFile): Promise<string> {
  const { checkout } = await import('../hosts/git.ts');
  const root = await realpath((await checkout(git, commit, [join('.', path)])).folder);
  const file = await realpath(join(root, path)).catch(ignoring('ENOENT', 'ENOTDIR'));
  // A link in someone else's repository must not put one of this host's files into a prompt.
  if (!file?.startsWith(root + sep)) throw new UsageError(`${git} has no file ${path} at ${commit}`);
  return file;
}

export function compilePrompts({ tmax, ...prompts }: HarnessPrompts): Wording {
  if (tmax) return { ...tmaxWording(tmax), tool_description: prompts.tool_description };
  const task = template(prompts.task);
  return { ...prompts, task: (instruction) => task({ instruction }), observe: template(prompts.observation) };
}
