import { valuesOn } from '../../analysis/axes.ts';
import { groupBy } from '../../collections.ts';
import { summarize } from '../../report/metrics.ts';
import { href } from '../address.ts';
import type { ListedEpisode } from '../episodes.ts';
import { axesOf } from '../filters.ts';
import { count, Facts, Section, spoken, Table } from '../parts/basics.tsx';
import { progressFacts } from '../parts/graph.tsx';
import { SCORE_HEAD, ScoreTable, scoreCells, titleOf } from '../parts/scores.tsx';
import { SetHeading } from '../parts/sets.tsx';
import type { Axes, Input, Run, Stage } from '../run.ts';
import {
  findSet,
  isComparable,
  type Page,
  patienceOf,
  queryOf,
  type SetPlace,
  setsOf,
  stageNamed,
  type Visit,
} from '../visit.ts';

/** An axis with more values than this, such as a persona, has too few tasks in each to say anything. */
const MAX_VALUES = 24;

export async function lineagePage(visit: Visit): Promise<Page> {
  const place = await findSet(visit);
  const { run, stage, set } = place;
  const inputs: Input[] = [
    ...set.players.map((player) => ({ role: 'played by', ...player })),
    ...(set.tasks ? [{ role: 'tasks from', provider: 'stage', stage: set.tasks } as const] : []),
  ];
  const axes = isComparable(set) ? await axesOf(place, patienceOf(visit)) : new Map();
  return {
    title: `Lineage of ${titleOf(place)}`,
    place,
    is_live: !axes,
    body: (
      <>
        <SetHeading place={place} page="lineage" />
        {set.metrics && <ScoreTable places={[place]} />}
        <Section title="Made from" note={stage.seed !== undefined && `${stage.name} has seed ${stage.seed}`}>
          {stage.uses === 'harbor' ? (
            <p class="muted">A Harbor job names its model, {set.model}, and records nothing of how that was made.</p>
          ) : (
            await tree(run, inputs, new Set())
          )}
        </Section>
        {axes ? await byAxis(place, axes) : <p class="warning">The tasks' axes are still being read.</p>}
      </>
    ),
  };
}

/** A stage's own inputs are listed where it first appears. */
async function tree(run: Run, inputs: Input[], seen: Set<Stage>) {
  const items = [];
  for (const input of inputs) {
    const stage = input.provider === 'stage' ? stageNamed(run, input.stage) : undefined;
    const isNew = stage !== undefined && !seen.has(stage);
    if (stage) seen.add(stage);
    const facts = stage ? await stageFacts(run, stage, 'step' in input ? input.step : undefined) : outsideFacts(input);
    items.push(
      <li>
        <small>{input.role}</small> <Facts of={facts} />
        {isNew && stage.inputs.length > 0 && (await tree(run, stage.inputs, seen))}
      </li>,
    );
  }
  return <ul class="tree">{items}</ul>;
}

async function stageFacts(run: Run, stage: Stage, named: number | undefined) {
  const training = await stage.training?.();
  const step = named ?? training?.step;
  const id = named === undefined ? training?.id : training?.checkpoints?.[named];
  const played = (await setsOf(run, [stage])).filter(({ set }) => set.kind !== 'validation');
  return [
    <a href={href('stage', queryOf({ run, stage }))}>
      <b>{stage.name}</b>
    </a>,
    stage.uses,
    step === undefined ? progressFacts(stage, undefined)[0] : `checkpoint of step ${step}`,
    id && <code title={id}>{id.slice(0, 8)}</code>,
    stage.uses !== 'import' && `seed ${stage.seed}`,
    ...played.map((place) => <a href={href('episodes', queryOf(place))}>{place.set.name}</a>),
  ];
}

function outsideFacts(input: Input) {
  if (input.provider === 'data') return [<b>{input.name}</b>];
  if (input.provider === 'stage') return [input.stage];
  if (input.provider === 'openai')
    return [<b>{input.model}</b>, 'a served model, known by name', input.revision && `revision ${input.revision}`];
  if ('folder' in input) return [<b>{input.folder}</b>, <code title={input.id}>{input.id.slice(0, 8)}</code>];
  return [<b>{input.hub.repo}</b>, <code title={input.hub.commit}>{input.hub.commit.slice(0, 8)}</code>];
}

async function byAxis(place: SetPlace, axes: Axes) {
  const attempts = groupBy(await place.set.episodes.list(), ({ task }) => task);
  const names = new Set([...axes.values()].flatMap(Object.keys));
  const tables = [...names].flatMap((axis) => {
    const tasks = [...axes].flatMap(([task, metadata]) => valuesOn(metadata, axis).map((value) => ({ task, value })));
    const groups = [...groupBy(tasks, ({ value }) => value)].sort(([a], [b]) => a.localeCompare(b));
    if (groups.length < 2 || groups.length > MAX_VALUES) return [];
    const played = groups.map(([value, group]) => ({
      value,
      episodes: group.flatMap(({ task }) => attempts.get(task) ?? []),
    }));
    return [<AxisTable place={place} axis={axis} groups={played} />];
  });
  return (
    tables.length > 0 && (
      <Section title="By axis">
        <div class="columns">{tables}</div>
      </Section>
    )
  );
}

function AxisTable(props: { place: SetPlace; axis: string; groups: { value: string; episodes: ListedEpisode[] }[] }) {
  const { place, axis, groups } = props;
  const scores = groups.map(({ value, episodes }) => ({ value, ...summarize(episodes) }));
  const cellsOf = scoreCells(scores);
  const rows = scores.map((score) => [
    <a href={href('episodes', { ...queryOf(place), axis, value: score.value })}>{score.value}</a>,
    count(score.tasks),
    ...cellsOf(score),
  ]);
  return <Table head={[spoken(axis), '#tasks', ...SCORE_HEAD]} rows={rows} />;
}
