import { type Family, Templates, type Variable } from '../../schemas/templates.ts';
import { lookup } from '../collections.ts';
import { messageOf, UsageError } from '../errors.ts';
import { suggest } from '../recipe/faults.ts';
import { throwIfAny, type Violation, validated } from '../recipe/validate.ts';
import { readYaml } from '../recipe/yaml-file.ts';
import { drawTask, type ResolvedFamily } from './draw.ts';

/** Each family is drawn this often when it is loaded, so that a fault in it shows before anything is spent. */
const TRIAL_DRAWS = 4;

export async function readTemplates(path: string): Promise<ResolvedFamily[]> {
  const source = await readYaml(path);
  const { lists, families } = validated(Templates, source);
  const faults: Violation[] = [];
  const resolved = Object.entries(families).map(([name, family]) => {
    const fault = (message: string, ...keys: string[]) => faults.push({ path: ['families', name, ...keys], message });
    const faultsBefore = faults.length;
    for (const [key, variable] of Object.entries(family.variables)) {
      const problem = problemWith(variable, lists);
      if (problem) fault(problem, 'variables', key);
    }
    const result = { name, ...family, lists: listsUsedBy(family, lists) };
    try {
      for (let index = 0; index < TRIAL_DRAWS && faults.length === faultsBefore; index++) drawTask(result, [index]);
    } catch (error) {
      fault(messageOf(error));
    }
    return result;
  });
  throwIfAny(source, faults);
  return resolved;
}

export function selectFamilies(families: ResolvedFamily[], names: string[]): ResolvedFamily[] {
  const known = families.map(({ name }) => name);
  return names.map((name) => {
    const family = families.find((candidate) => candidate.name === name);
    if (!family) throw new UsageError(`"${name}" is not a family; ${suggest(name, known)}`);
    return family;
  });
}

function problemWith({ pick, integer, count }: Variable, lists: Templates['lists']): string | undefined {
  if ((pick === undefined) === (integer === undefined)) return 'needs either pick or integer';
  if (pick && !lookup(lists, pick)) return `"${pick}" is not a list; ${suggest(pick, Object.keys(lists))}`;
  if ([integer, count].some((bounds) => bounds && bounds[0] > bounds[1]))
    return 'a range must start with its least value';
  return undefined;
}

/** A family's key holds only its own lists, so editing another changes none of its tasks. */
function listsUsedBy({ variables }: Family, lists: Templates['lists']): Templates['lists'] {
  const used = Object.values(variables).map(({ pick }) => pick);
  return Object.fromEntries(Object.entries(lists).filter(([name]) => used.includes(name)));
}
