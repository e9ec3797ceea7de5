import { MAX_EPISODES } from '../../../schemas/stages/sft-data.ts';
import { FatalError } from '../../errors.ts';
import type { Random } from '../../random.ts';
import type { Facts } from './rows.ts';
import type { Selection } from './sources.ts';

/** The indexes of a source's episodes that are trained on: filtered, then capped by task, then drawn to its amount. */
export async function select(
  name: string,
  episodes: AsyncIterable<Facts> | Iterable<Facts>,
  selection: Selection,
  random: Random,
): Promise<number[]> {
  const { max_per_task, count, fraction = 1 } = selection;
  const refused = new Map<string, number>();
  const byTask = new Map<string | undefined, number[]>();
  let index = 0;
  for await (const facts of episodes) {
    checkSize(name, index + 1);
    const reason = reasonToRefuse(facts, selection);
    const task = max_per_task ? facts.task : undefined;
    if (reason) refused.set(reason, (refused.get(reason) ?? 0) + 1);
    else if (!byTask.get(task)?.push(index)) byTask.set(task, [index]);
    index++;
  }
  if (byTask.size === 0) {
    const reasons = [...refused].map(([reason, times]) => `${times} ${reason}`).join(', ');
    throw new FatalError(`None of the ${index} episodes of ${name} can be trained on${reasons && ': '}${reasons}.`);
  }
  if (max_per_task && byTask.has(undefined))
    throw new FatalError(`max_per_task needs a "task" or "task_id" in each row of ${name}.`);

  const usable = [...byTask.values()].flatMap((indexes) => draw(indexes, max_per_task ?? indexes.length, random));
  const wanted = count ?? Math.max(1, Math.round(fraction * usable.length));
  checkSize(name, wanted);
  const repeats = Array.from({ length: Math.floor(wanted / usable.length) }, () => usable);
  return [...repeats, draw(usable, wanted % usable.length, random)].flat();
}

function reasonToRefuse({ turns, reward, stop }: Facts, filters: Selection): string | undefined {
  const { keep, only_submitted, min_turns = 1, max_turns = turns } = filters;
  if (turns === 0) return 'with no reply, or with use of files in /solution';
  if (keep === 'passed' && reward === undefined) return 'with no "reward" for keep: passed';
  if (keep === 'passed' && !(Number(reward) >= 1)) return 'that did not pass';
  if (only_submitted && stop === undefined) return 'with no "stop" for only_submitted';
  if (only_submitted && stop !== 'submitted') return 'that did not submit';
  return turns < min_turns || turns > max_turns ? 'outside min_turns and max_turns' : undefined;
}

const draw = (indexes: number[], most: number, random: Random): number[] =>
  most === 0 || most >= indexes.length ? indexes.slice(0, most) : random.shuffled(indexes).slice(0, most);

export function checkSize(name: string, episodes: number): void {
  if (episodes > MAX_EPISODES) throw new FatalError(`${name} gives more than the limit of ${MAX_EPISODES} episodes.`);
}
