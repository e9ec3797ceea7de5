import { lookup, sum } from '../../collections.ts';
import { percent } from '../../format.ts';
import { FLAWS } from '../../generation/gates.ts';
import { dollars } from '../../report/figures.ts';
import type { Stage } from '../run.ts';
import { count, Facts, Section, spoken, Table } from './basics.tsx';

const BAR_PX = 260;

type Counts = Record<string, number>;

const withPrefix = (metrics: Counts, prefix: string): [string, number][] =>
  Object.entries(metrics).flatMap(([name, value]) =>
    name.startsWith(prefix) ? [[name.slice(prefix.length), value]] : [],
  );

/** How many are left after each step of a `generate` stage that has a writer, or of a `filter` stage. */
function levelsOf({ uses }: Stage, metrics: Counts): [string, number][] {
  const { attempts, tasks = 0 } = metrics;
  if (uses === 'generate' && attempts !== undefined)
    return [['attempts', attempts], ...withPrefix(metrics, 'passed_'), ['kept', tasks]];
  if (uses !== 'filter') return [];
  const drops = withPrefix(metrics, 'dropped_by_');
  const leftAfter = (criteria: number) => tasks + sum(drops.slice(criteria).map(([, dropped]) => dropped));
  return [['given', leftAfter(0)], ...drops.map(([name], at): [string, number] => [name, leftAfter(at + 1)])];
}

export function Funnel({ stage }: { stage: Stage }) {
  if (!stage.metrics) return null;
  const metrics = stage.metrics as Counts;
  const levels = levelsOf(stage, metrics);
  const top = levels[0]?.[1];
  if (!top) return null;
  const rows = levels.map(([name, left]) => [
    spoken(name),
    <svg class="bar" width={BAR_PX} height={10} aria-hidden="true">
      <rect width={(BAR_PX * left) / top} height={10} rx={2} />
    </svg>,
    count(left),
    percent(left / top),
  ]);
  const flaws = Object.keys(FLAWS).flatMap((flaw) => {
    const [dropped = 0, repaired = 0] = [metrics[`dropped_${flaw}`], metrics[`repaired_${flaw}`]];
    return dropped + repaired > 0 ? [[lookup(FLAWS, flaw), count(dropped), count(repaired)]] : [];
  });
  const { tokens_per_task, cost_per_task_usd } = metrics;
  return (
    <Section title="Funnel" note={stage.name}>
      <Table head={['step', '', '#left', '#share']} rows={rows} />
      {flaws.length > 0 && <Table head={['flaw', '#dropped', '#repaired']} rows={flaws} />}

      <Facts
        of={[
          tokens_per_task && `${count(tokens_per_task)} tokens for each task kept`,
          cost_per_task_usd && `${dollars(cost_per_task_usd)} for each task kept`,
        ]}
      />
    </Section>
  );
}
