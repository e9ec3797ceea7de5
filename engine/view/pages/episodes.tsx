import { scoreOf } from '../../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../../async.ts';
import { tally } from '../../collections.ts';
import { decimal } from '../../format.ts';
import { href, type Query } from '../address.ts';
import type { ListedEpisode } from '../episodes.ts';
import { byOutcome, byTask, endingOf, isFlagged, OUTCOMES, outcomeName } from '../filters.ts';
import { Badge, Choice, count, Facts, paged, spoken, Table } from '../parts/basics.tsx';
import { titleOf } from '../parts/scores.tsx';
import { SetHeading } from '../parts/sets.tsx';
import { findSet, type Page, patienceOf, queryOf, type SetPlace, type Visit } from '../visit.ts';

export async function episodesPage(visit: Visit): Promise<Page> {
  const place = await findSet(visit);
  const { episodes: source, kind } = place.set;
  const query = { ...visit.query, ...queryOf(place) };
  const share = await source.scan(patienceOf(visit));
  const narrowed = await byTask(place, query);
  const { shown, pager } = paged(byOutcome(narrowed, query), 'episodes', query);
  const unread = shown.filter(({ glance }) => glance === undefined);
  await mapLimit(unread, FILES_AT_ONCE, (episode) => source.transcript(episode));

  // A saved report would otherwise hold each transcript once for each list that it is in.
  const context = visit.is_saved ? queryOf(place) : { ...query, page: undefined };
  const hasSteps = kind === 'rollouts';
  const rows = shown.map((episode) => [
    <a href={href('episode', { ...context, episode: episode.id })}>{episode.task}</a>,
    ...(hasSteps ? [episode.step] : []),
    ...cellsOf(episode),
  ]);
  const head = [
    'task',
    ...(hasSteps ? ['#step'] : []),
    'outcome',
    '#reward',
    'ending',
    '#turns',
    '#tokens out',
    'flags',
  ];
  const untold = narrowed.filter(({ glance }) => glance === null).length;
  return {
    title: titleOf(place),
    place,
    body: (
      <>
        <SetHeading place={place} page="episodes" />
        <div class="controls">
          <Filters episodes={narrowed} query={query} />
          {!visit.is_saved && <Search place={place} query={query} />}
        </div>
        <Facts
          of={[
            share < 1 && (
              <span class="warning">
                {Math.floor(100 * share)}% of the transcripts have been read, so counts may grow.{' '}
                <a href={href('episodes', query)}>Reload</a>
              </span>
            ),
            untold > 0 && `${count(untold)} of these have no transcript to flag`,
            kind === 'unfinished' && 'Episodes that an earlier run played are listed when the stage ends.',
          ]}
        />
        {rows.length > 0 ? <Table head={head} rows={rows} /> : <p>No episode matches.</p>}
        {pager}
      </>
    ),
  };
}

function cellsOf(episode: ListedEpisode) {
  const { outcome, usage, glance } = episode;
  const ending = endingOf(episode);
  return [
    <Badge kind={outcomeName(episode)} />,
    outcome.kind === 'lost' ? '' : decimal(scoreOf(outcome)),
    <span class={ending === 'submitted' ? 'muted' : undefined}>{spoken(ending ?? '')}</span>,
    glance?.turns,
    usage?.completion_tokens ? count(usage.completion_tokens) : '',
    glance?.flags.map((flag) => <Badge kind="flagged">{flag}</Badge>),
  ];
}

function Filters({ episodes, query }: { episodes: ListedEpisode[]; query: Query }) {
  const choice = (name: keyof Query, value: string, label: string, size?: number) => (
    <Choice page="episodes" {...{ query, name, value, label, size }} />
  );
  const without = (key: keyof Query) => byOutcome(episodes, { ...query, [key]: undefined });
  const outcomes = tally(without('outcome').map(outcomeName));
  const { submitted: _, ...endings } = tally(without('ending').flatMap((episode) => endingOf(episode) ?? []));
  if (query.ending) endings[query.ending] ??= 0;
  return (
    <nav class="chips">
      {OUTCOMES.map((outcome) => choice('outcome', outcome, outcome, outcomes[outcome] ?? 0))}
      <hr />
      {choice('flagged', 'yes', 'flagged', without('flagged').filter(isFlagged).length)}
      <hr />
      {Object.entries(endings).map(([ending, size]) => choice('ending', ending, spoken(ending), size))}
      {query.task && choice('task', query.task, query.task)}
      {query.axis && choice('axis', query.axis, `${spoken(query.axis)}: ${query.value}`)}
    </nav>
  );
}

function Search({ place, query: { search, step, page: _, ...kept } }: { place: SetPlace; query: Query }) {
  return (
    <form action="/episodes">
      {Object.entries(kept).map(([name, value]) => (
        <input type="hidden" name={name} value={value} />
      ))}
      <input type="search" name="search" value={search} placeholder="Task name" aria-label="Task name" />
      {place.set.kind === 'rollouts' && (
        <input type="number" name="step" value={step} min={1} placeholder="Step" aria-label="Step" />
      )}
      <button type="submit">Filter</button>
    </form>
  );
}
