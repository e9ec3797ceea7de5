import { href, type PageName } from '../address.ts';
import type { ListedEpisode } from '../episodes.ts';
import { outcomeName } from '../filters.ts';
import { isComparable, queryOf, type SetPlace } from '../visit.ts';
import { Tabs } from './basics.tsx';
import { titleOf } from './scores.tsx';

const LABELS = { episodes: 'Episodes', lineage: 'Lineage', compare: 'Compare' } satisfies {
  [Name in PageName]?: string;
};
type SetPage = keyof typeof LABELS;

export function SetHeading({ place, page }: { place: SetPlace; page: SetPage }) {
  const pages = (Object.keys(LABELS) as SetPage[]).filter((name) => name !== 'compare' || isComparable(place.set));
  const tabs = pages.map((name) => ({
    label: LABELS[name],
    to: href(name, queryOf(place)),
    is_current: name === page,
  }));
  return (
    <div class="heading">
      <h1>{titleOf(place)}</h1>
      <Tabs of={tabs} />
    </div>
  );
}

const MAX_MARKS = 16;
const MARKS = { passed: '✓', failed: '✕', ungraded: '?', lost: '–' };

/** One link for each attempt at a task. */
export function Attempts({ place, episodes }: { place: SetPlace; episodes: ListedEpisode[] }) {
  const all = href('episodes', { ...queryOf(place), task: episodes[0]?.task });
  return (
    <span class="attempts">
      {episodes.slice(0, MAX_MARKS).map((episode) => {
        const outcome = outcomeName(episode);
        return (
          <a class={outcome} title={outcome} href={href('episode', { ...queryOf(place), episode: episode.id })}>
            {MARKS[outcome]}
          </a>
        );
      })}
      {episodes.length > MAX_MARKS && <a href={all}>+{episodes.length - MAX_MARKS}</a>}
    </span>
  );
}
