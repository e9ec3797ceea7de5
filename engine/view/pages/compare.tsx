import { groupBy } from '../../collections.ts';
import { fixed, signed } from '../../report/figures.ts';
import { summarize } from '../../report/metrics.ts';
import { comparisonOf, differencesByTask, signOf } from '../../report/pairing.ts';
import { href } from '../address.ts';
import { Choice, count, counted, Facts, moment, paged, Section, Table } from '../parts/basics.tsx';
import { Curves, coursesOf } from '../parts/curves.tsx';
import { Interval, SCORE_HEAD, scoreCells, titleOf } from '../parts/scores.tsx';
import { Attempts, SetHeading } from '../parts/sets.tsx';
import {
  findRival,
  findSet,
  isComparable,
  NotFound,
  openRun,
  type Page,
  queryOf,
  repeatsItsSeed,
  rivalName,
  type SetPlace,
  setsOf,
  stageNamed,
  type Visit,
} from '../visit.ts';

/** Of how many runs the results are offered. Any other can be named in the address. */
const RUNS_OFFERED = 30;

const CHANGES = { better: 1, worse: -1, same: 0 };

export async function comparePage(visit: Visit): Promise<Page> {
  const place = await findSet(visit);
  const rival = visit.query.against ? await findRival(visit) : undefined;
  if (![place, rival ?? place].every(({ set }) => isComparable(set)))
    throw new NotFound("Only one model's finished episodes can be compared.");
  return {
    title: `Compare ${titleOf(place)}`,
    place,
    body: (
      <>
        <SetHeading place={place} page="compare" />
        {await (rival ? sideBySide(visit, place, rival) : choices(visit, place))}
      </>
    ),
  };
}

async function choices({ runs }: Visit, place: SetPlace) {
  const latestFirst = runs.toSorted((a, b) => Number(b.is_latest) - Number(a.is_latest));
  const others = await Promise.all(latestFirst.slice(0, RUNS_OFFERED).map(openRun));
  const places = (await Promise.all([place.run, ...others].map((run) => setsOf(run)))).flat();
  // Runs that reuse a stage have the same result.
  const identity = ({ run, stage, set }: SetPlace) => `${stage.ref ?? `${run.id} ${stage.name}`} ${set.name}`;
  const isAlike = ({ set }: SetPlace) => Number(set.suite === place.set.suite);
  const offered = places
    .filter(({ set }) => isComparable(set) && !repeatsItsSeed(set))
    .sort((a, b) => isAlike(b) - isAlike(a));
  const rows = [...groupBy(offered, identity)].flatMap(([key, [other]]) => {
    if (!other || key === identity(place)) return [];
    const { run, set } = other;
    const link = <a href={href('compare', { ...queryOf(place), against: rivalName(other) })}>{titleOf(other)}</a>;
    const { tasks, mean_reward } = set.metrics ?? {};
    return [[link, run.name, moment(run.started), tasks && count(tasks), set.metrics && fixed(mean_reward)]];
  });
  if (rows.length === 0) return <p>There is no other result. Give tmax view more stores or Harbor jobs.</p>;
  return <Table head={['against', 'run', 'started', '#tasks', '#mean reward']} rows={rows} />;
}

async function sideOf(label: string, place: SetPlace) {
  const episodes = await place.set.episodes.list();
  const tasks = groupBy(episodes, ({ task }) => task);
  const cells = (task = '') => {
    const attempts = tasks.get(task) ?? [];
    return [fixed(summarize(attempts).mean_reward), <Attempts place={place} episodes={attempts} />];
  };
  const trainers = place.set.players.flatMap((player) =>
    player.provider === 'stage' ? (stageNamed(place.run, player.stage) ?? []) : [],
  );
  const courses = await coursesOf(trainers, ({ name }) => `${label}: ${name}`);
  const digestOf = (task: string) => tasks.get(task)?.[0]?.digest;
  return { label, place, episodes, cells, digestOf, courses, metrics: place.set.metrics ?? summarize(episodes) };
}

async function sideBySide(visit: Visit, place: SetPlace, rival: SetPlace) {
  const sides = await Promise.all([sideOf('A', place), sideOf('B', rival)]);
  const [ours, theirs] = sides;
  const paired = differencesByTask(ours.episodes, theirs.episodes);
  const { tasks, unpaired, difference, interval_95, better, worse } = comparisonOf(paired);
  const sizes = { better, worse, same: tasks - better - worse };

  // Two corpora that are drawn with different seeds have the same names.
  const changed = [...paired.partners].filter(([task, partner]) => {
    const [digest, other] = [ours.digestOf(task), theirs.digestOf(partner)];
    return digest && other && digest !== other;
  }).length;

  const query = { ...visit.query, ...queryOf(place) };
  const [, sign] = Object.entries(CHANGES).find(([name]) => name === query.show) ?? [];
  const ranked = [...paired.differences]
    .filter(([, change]) => sign === undefined || signOf(change) === sign)
    .sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  const { shown, pager } = paged(ranked, 'compare', query);
  const rows = shown.map(([task, change]) => [
    task,
    ...ours.cells(task),
    ...theirs.cells(paired.partners.get(task)),
    <span class={['failed', 'muted', 'passed'][signOf(change) + 1]}>{signed(change)}</span>,
  ]);
  const cellsOf = scoreCells(sides.map(({ metrics }) => metrics));
  const courses = sides.flatMap((side) => side.courses);
  return (
    <>
      <Table
        head={['', '', 'run', '#tasks', ...SCORE_HEAD]}
        rows={sides.map(({ label, place: side, metrics }) => [
          <b>{label}</b>,
          <a href={href('episodes', queryOf(side))}>{titleOf(side)}</a>,
          `${side.run.name} ${moment(side.run.started)}`,
          count(metrics.tasks),
          ...cellsOf(metrics),
        ])}
      />
      <Facts
        of={[
          <b class="verdict">A − B = {signed(difference)}</b>,
          <>
            95% interval <Interval of={interval_95} format={signed} />
          </>,
          `paired by name over ${counted(tasks, 'task')}`,
          changed && <span class="warning">{count(changed)} of them differ in content</span>,
          unpaired && `${count(unpaired)} more are not in both`,
          <a href={href('compare', { ...queryOf(rival), against: rivalName(place) })}>swap</a>,
        ]}
      />

      <Section title="By task" note="largest difference first">
        <nav class="chips">
          {Object.entries(sizes).map(([show, size]) => (
            <Choice page="compare" query={query} name="show" value={show} size={size} />
          ))}
        </nav>
        <Table head={['task', '#A', '', '#B', '', '#A − B']} rows={rows} />
        {pager}
      </Section>
      {courses.length > 0 && (
        <Section title="Training">
          <Curves courses={courses} />
        </Section>
      )}
    </>
  );
}
