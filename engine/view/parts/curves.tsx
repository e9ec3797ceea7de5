import { LRUCache } from 'lru-cache';
import { type Chart, coloursFor, lines } from '../../analysis/charts.ts';
import { keyOf } from '../../hash.ts';
import type { StepMetrics } from '../../training/history.ts';
import type { Stage } from '../run.ts';
import { spoken } from './basics.tsx';

export interface Course {
  name: string;
  uses: Stage['uses'];
  history: StepMetrics[];
}

const SIZE = { width: 390, height: 190 };

const TITLES: Record<string, string> = {
  mean_reward: 'Reward',
  entropy: 'Entropy',
  logprob_diff_mean: 'Mismatch of sampler and learner, mean |Δ logprob|',
  validation_reward: 'Validation reward',
};

/** An RL loss says little of how training goes, and could not share an axis with SFT's. */
const isChief = (metric: string, { uses }: Course) => metric in TITLES || (metric === 'loss' && uses === 'sft');

export async function coursesOf(stages: Stage[], nameOf = (stage: Stage) => stage.name): Promise<Course[]> {
  const courses = stages.map(async (stage) => {
    const { history = [] } = (await stage.training?.()) ?? {};
    return history.length > 0 ? [{ name: nameOf(stage), uses: stage.uses, history }] : [];
  });
  return (await Promise.all(courses)).flat();
}

// A live page is drawn every few seconds, and a step takes minutes.
const drawn = new LRUCache<string, string, Chart>({
  max: 256,
  memoMethod: (_, __, { context }) => lines(context, SIZE),
});

/** The chief metrics by step, and with `all` the others after them. */
export function Curves({ courses, all = false }: { courses: Course[]; all?: boolean }) {
  const legend = courses.map(({ name }) => name);
  const colours = coloursFor(legend);
  const logged = courses.flatMap(({ history }) => history.flatMap(Object.keys));
  const metrics = new Set([...Object.keys(TITLES), 'loss', ...(all ? logged.sort() : [])]);
  metrics.delete('step');
  const figures = [...metrics].map((metric) => {
    const points = courses
      .filter((course) => all || isChief(metric, course))
      .flatMap(({ name, history }) =>
        history.flatMap(({ step, [metric]: value }) =>
          typeof value === 'number' ? [{ series: name, at: step, value }] : [],
        ),
      );
    if (!points.some(({ value }) => value !== 0 || metric in TITLES)) return null;
    const chart: Chart = { points, legend, across: 'step', measure: '', unit: 'number' };
    return (
      <figure>
        <figcaption>{TITLES[metric] ?? spoken(metric)}</figcaption>
        {/* With no legend or labels, it holds only numbers. */}
        <div dangerouslySetInnerHTML={{ __html: drawn.memo(keyOf(chart), { context: chart }) }} />
      </figure>
    );
  });
  return (
    <>
      {courses.length > 1 && (
        <p class="legend">
          {legend.map((name, at) => (
            <span>
              <svg width={10} height={10} aria-hidden="true">
                <rect width={10} height={10} rx={2} fill={colours[at]} />
              </svg>{' '}
              {name}
            </span>
          ))}
        </p>
      )}
      <div class="figures">{figures}</div>
    </>
  );
}
