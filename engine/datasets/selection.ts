import picomatch from 'picomatch';
import { UsageError } from '../errors.ts';

export interface Selection {
  include?: string[];
  exclude?: string[];
  limit?: number;
}

/** As in Harbor: include, then exclude, then limit. A pattern may leave out the `org/` of a name. */
export function select<T extends { name: string }>(tasks: T[], { include, exclude = [], limit }: Selection): T[] {
  const matcher = (patterns: string[]) => {
    const matches = picomatch(patterns, { bash: true, dot: true });
    return ({ name }: T) => matches(name) || matches(name.slice(name.indexOf('/') + 1));
  };
  // A misspelt pattern would otherwise shrink a benchmark unseen.
  const idle = include?.find((pattern) => !tasks.some(matcher([pattern])));
  if (idle)
    throw new UsageError(`include: "${idle}" matches none of the ${tasks.length} tasks, such as ${tasks[0]?.name}`);
  const isExcluded = matcher(exclude);
  const selected = (include ? tasks.filter(matcher(include)) : tasks)
    .filter((task) => !isExcluded(task))
    .slice(0, limit);
  if (selected.length === 0) throw new UsageError('no task is left after include and exclude');
  return selected;
}
