import { lookup } from '../collections.ts';

/** Where our name is not made of the same words. */
const NAMES: Record<string, string> = { bash_code_and_system_services: 'bash_code_and_services' };

/** TMax stores the wording of its prompts, such as "short task (a few shell commands…)". */
function nameOf(wording: string): string {
  const words =
    wording
      .split('(')[0]
      ?.toLowerCase()
      .replace('c++', 'cpp')
      .match(/[a-z0-9]+/g) ?? [];
  const name = words.join('_').replace(/_task$/, '');
  return lookup(NAMES, name) ?? name;
}

/** The axes of a task of TMax's, under the names that generated tasks have. Other keys stay as they are. */
export function withOurAxes({ scenario, ...metadata }: Record<string, unknown>): Record<string, unknown> {
  const named = ['language', 'task_complexity', 'command_complexity'].flatMap((axis) => {
    const wording = metadata[axis];
    return typeof wording === 'string' ? [[axis, nameOf(wording)]] : [];
  });
  return { ...metadata, ...Object.fromEntries(named), ...(scenario ? { persona: scenario } : {}) };
}
