import { passRates } from '../analysis/criteria.ts';
import { mean, sum } from '../collections.ts';
import { FatalError } from '../errors.ts';
import type { StageContext } from '../stages/stage.ts';
import type { GatedTask } from './gates.ts';
import type { Mix } from './sampler.ts';

export interface Feedback {
  /** The stages that give the episodes, and the tasks that they were played on. */
  episodes: string;
  tasks: string;
  band: number[];
  strength: number;
}

/** How a stage's result names a task that a model wrote. */
export interface WrittenTask extends GatedTask {
  /** Its values on the axes that have weights. */
  axes: Record<string, string>;
  /** The store item that holds its gates and their evidence. */
  record: string;
}

/** Each value counts this many average tasks beside its own, so a few tasks move it little and never to 0. */
const PRIOR_TASKS = 4;

/** Multiplies each weight by how much more often than the average the value's tasks fell in the band. */
export function withFeedback(mix: Mix, feedback: Feedback | undefined, input: StageContext['input']): Mix {
  if (!feedback) return mix;
  const { band, strength } = feedback;
  const [least = 0, greatest = 1] = band;
  const rates = passRates(input(feedback.episodes).episodes ?? []);
  const seen = ((input(feedback.tasks).tasks ?? []) as WrittenTask[]).flatMap(({ digest, axes }) => {
    const rate = rates.get(digest);
    return axes && rate !== undefined ? [{ axes, hit: Number(rate >= least && rate <= greatest) }] : [];
  });
  if (seen.length === 0)
    throw new FatalError(
      `The stage ${feedback.episodes} gives no feedback: it has no episode of a model-written task.`,
    );
  const average = mean(seen.map(({ hit }) => hit));
  if (average === 0) return mix;

  const shift = (axis: string, value: string) => {
    const hits = seen.filter(({ axes }) => axes[axis] === value).map(({ hit }) => hit);
    return ((sum(hits) + PRIOR_TASKS * average) / (hits.length + PRIOR_TASKS) / average) ** strength;
  };
  const axes = Object.entries(mix.axes).map(([axis, values]) => [
    axis,
    values.map(([value, weight]) => [value, weight * shift(axis, value)]),
  ]);
  return { ...mix, axes: Object.fromEntries(axes) };
}
