import { posix } from 'node:path';
import type { Family, Variable } from '../../schemas/templates.ts';
import { range } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { Random } from '../random.ts';
import type { TaskFile } from '../tasks/files.ts';
import { TURN_MARK } from '../tasks/task.ts';
import { template } from '../text.ts';
import { layOut } from './layout.ts';

export interface ResolvedFamily extends Family {
  name: string;
  lists: Record<string, string[]>;
}

export interface Draw {
  family: string;
  instruction: string;
  files: Record<string, string>;
  solution: string[];
  verifier: string;
}

/** A pure function of the family and the seed's parts. */
export function drawTask(family: ResolvedFamily, seed: unknown[]): Draw {
  const random = new Random(...seed);
  const decks = new Map(
    Object.entries(family.lists).map(([name, values]) => [name, random.shuffled([...new Set(values)])]),
  );
  const drawOne = ({ pick = '', integer }: Variable) => {
    const value = integer ? random.integer(...integer) : decks.get(pick)?.pop();
    if (value === undefined)
      throw new FatalError(`The family ${family.name} picks more values than the list "${pick}" has.`);
    return value;
  };
  const draw = (variable: Variable) =>
    variable.count ? range(random.integer(...variable.count)).map(() => drawOne(variable)) : drawOne(variable);
  // In order of name, because keys ignore the order in which they were written.
  const variables = Object.entries(family.variables).sort(([a], [b]) => (a < b ? -1 : 1));
  const values = Object.fromEntries(variables.map(([name, variable]) => [name, draw(variable)]));
  const fill = (source: string) => template(source)(values);
  return {
    family: family.name,
    instruction: random.pick(family.instructions.map(fill)),
    files: Object.fromEntries(
      Object.entries(family.files).map(([path, content]) => [checkedPath(fill(path)), fill(content)]),
    ),
    solution: family.solution.map((command) => fill(command).trim()),
    verifier: fill(family.verifier),
  };
}

function checkedPath(path: string): string {
  const normal = posix.normalize(path);
  // Harbor would take these two for the definition of the environment.
  if (/^(\/|\.\.?(\/|$)|Dockerfile$|docker-compose\.yaml$)/.test(normal))
    throw new FatalError(`"${path}" cannot be a starting file.`);
  return normal;
}

/**
 * The check runs as root, out of the agent's reach, and looks at the agent's work with the agent's own rights,
 * so that a link to a file of root's reveals nothing. It is in a file, because anyone can read a process's arguments.
 */
const TEST_SCRIPT = `#!/bin/bash
as_agent() { setpriv --reuid=agent --regid=agent --init-groups -- "$@"; }
same() { [[ $1 == "$2" ]] || { printf 'expected: %s\\nfound: %s\\n' "$2" "$1"; return 1; }; }
holds() { local text; as_agent test -f "$1" && text=$(as_agent head -c 1000000 -- "$1") && same "$text" "$2"; }
export -f as_agent same holds

bash -e -o pipefail /tests/check.sh
echo $(($? == 0)) >/logs/verifier/reward.txt
`;

/** A Harbor task that names a shared image and carries only its own files, so it needs no build. */
export function toTaskFiles({ family, instruction, files, solution, verifier }: Draw, image: string): TaskFile[] {
  const starting = Object.entries(files).map(([path, content]) => [`environment/${path}`, content]);
  return layOut({
    metadata: { family },
    instruction,
    agent_timeout_s: 600,
    verifier_timeout_s: 60,
    memory_mb: 512,
    environment: { docker_image: image },
    files: {
      'tests/test.sh': TEST_SCRIPT,
      'tests/check.sh': verifier,
      'solution/solve.sh': `${['#!/bin/bash', ...solution].join(TURN_MARK)}\n`,
      ...(starting.length > 0 ? Object.fromEntries(starting) : { 'environment/': '' }),
    },
  });
}
