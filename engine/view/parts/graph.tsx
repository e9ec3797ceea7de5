import { Graph, layout, type Point } from '@dagrejs/dagre';
import { sum } from '../../collections.ts';
import { duration } from '../../format.ts';
import { dollars } from '../../report/figures.ts';
import { flatScores, type Scores } from '../../report/result.ts';
import { type StageStatus, secondsLeft, shareDone } from '../../runs/status.ts';
import { href } from '../address.ts';
import type { Progress, Run, Stage } from '../run.ts';
import { queryOf } from '../visit.ts';
import { count, counted } from './basics.tsx';

const NODE = { width: 196, height: 66 };
const MAX_NAME_CHARS = 24;

/** What its result's tokens cost, whichever run paid for them. */
function costOf({ uses, metrics }: Stage): number {
  if (uses !== 'evaluate' && uses !== 'harbor') return (metrics as { cost_usd?: number } | undefined)?.cost_usd ?? 0;
  const cells = flatScores((metrics ?? {}) as Scores).map((cell) => cell.metrics);
  // A mean over seeds holds the same episodes as its variants.
  return sum(cells.map(({ seeds, cost_usd = 0 }) => (seeds ? 0 : cost_usd)));
}

/** How big it is or how far it has got, then its time and its cost. */
export function progressFacts(stage: Stage, progress: StageStatus | undefined): string[] {
  const { status, unit, total = 0, done = 0, elapsed_s } = progress ?? {};
  const metrics = (stage.metrics ?? {}) as Record<string, unknown>;
  const measure = ['step', 'episode', 'task'].find((noun) => typeof metrics[`${noun}s`] === 'number');
  const share = done < total ? `${count(done)}/${count(total)}` : count(total);
  const cost = costOf(stage);
  return [
    measure && status !== 'incomplete'
      ? counted(metrics[`${measure}s`] as number, measure)
      : total > 0 && unit !== 'model' && `${share} ${unit}`,
    status === 'running' && progress?.per_s
      ? `${duration(secondsLeft(progress))} left`
      : elapsed_s !== undefined && duration(elapsed_s),
    cost > 0 && dollars(cost),
  ].filter((fact) => typeof fact === 'string');
}

/** A stage often needs one that an earlier one needed too. Those edges say nothing about the order, and are left out. */
function laidOut(stages: Stage[]) {
  const graph = new Graph().setGraph({ rankdir: 'LR', nodesep: 12, ranksep: 40, edgesep: 12, marginx: 1, marginy: 1 });
  const edges = [];
  const ancestors = new Map<string, Set<string>>();
  for (const { name, needs } of stages) {
    const inherited = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
    ancestors.set(name, new Set([...needs, ...inherited]));
    edges.push(...needs.filter((need) => !inherited.has(need)).map((need) => [need, name] as const));
  }
  // Dagre stacks what it is given from the bottom up.
  for (const { name } of stages.toReversed()) graph.setNode(name, { ...NODE });
  for (const [need, name] of edges.reverse()) graph.setEdge(need, name, {});
  layout(graph);
  return graph;
}

const curveThrough = (points: Point[]) =>
  points
    .map(({ x, y }, at) => {
      const before = points[at - 1];
      return before ? `C${(before.x + x) / 2},${before.y} ${(before.x + x) / 2},${y} ${x},${y}` : `M${x},${y}`;
    })
    .join('');

export function StageGraph({ run, progress }: { run: Run; progress: Progress }) {
  const graph = laidOut(run.stages);
  const side = (name: string, sign: number): Point => {
    const { x, y } = graph.node(name);
    return { x: x + (sign * NODE.width) / 2, y };
  };
  const edges: string[] = graph.edges().map((edge: { v: string; w: string }) => {
    // Dagre puts a point in each gap and in each column that an edge crosses. It runs straight through the columns.
    const crossings = (graph.edge(edge).points as Point[]).slice(1, -1).filter((_, at) => at % 2 === 1);
    const straight = crossings.flatMap(({ x, y }) => [-1, 1].map((sign) => ({ x: x + (sign * NODE.width) / 2, y })));
    return curveThrough([side(edge.v, 1), ...straight, side(edge.w, -1)]);
  });
  const { width, height } = graph.graph();
  return (
    <div class="scrolls">
      <svg class="graph" width={width} height={height} aria-label="Stages">
        {edges.map((path) => (
          <path d={path} />
        ))}
        {run.stages.map((stage) => (
          <Node run={run} stage={stage} progress={progress.stages[stage.name]} at={side(stage.name, -1)} />
        ))}
      </svg>
    </div>
  );
}

function Node({ run, stage, progress, at }: { run: Run; stage: Stage; progress?: StageStatus; at: Point }) {
  const status = progress?.status ?? 'waiting';
  const share = progress ? shareDone(progress) : 0;
  const { name, uses } = stage;
  const inner = NODE.width - 20;
  return (
    <a href={href('stage', queryOf({ run, stage }))} class={status}>
      <g transform={`translate(${at.x},${at.y - NODE.height / 2})`}>
        <title>{name}</title>
        <rect class="box" {...NODE} rx={6} />
        <text class="name" x={10} y={18}>
          {/* Variants differ at the end. */}
          {name.length > MAX_NAME_CHARS ? `${name.slice(0, 9)}…${name.slice(10 - MAX_NAME_CHARS)}` : name}
        </text>
        <text x={10} y={33}>
          {uses} · <tspan class="status">{status}</tspan>
        </text>
        <rect class="track" x={10} y={39} width={inner} height={3} rx={1.5} />
        <rect class="share" x={10} y={39} width={inner * share} height={3} rx={1.5} />
        <text x={10} y={57}>
          {progressFacts(stage, progress).join(' · ')}
        </text>
      </g>
    </a>
  );
}
