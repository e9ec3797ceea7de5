import type { Progress, Run, Stage } from '../run.ts';
import { setsOf } from '../visit.ts';
import { Section } from './basics.tsx';
import { Curves, coursesOf } from './curves.tsx';
import { Funnel } from './funnel.tsx';
import { ScoreTable } from './scores.tsx';

/** What has come of some stages: all of a run's, or the one that a page is about. */
export async function resultsOf(run: Run, stages: Stage[], progress: Progress, allCurves: boolean) {
  const [places, courses] = await Promise.all([setsOf(run, stages), coursesOf(stages)]);
  const notes = stages.flatMap(({ name, notes }) =>
    [...new Set([progress.stages[name]?.reason ?? [], notes].flat())].map((note) => (
      <li>
        <b>{name}</b> {note}
      </li>
    )),
  );
  return (
    <>
      {notes.length > 0 && <ul class="notes">{notes}</ul>}
      {places.some(({ set }) => set.metrics) && (
        <Section title="Scores" note="intervals take each task's attempts as one cluster">
          <ScoreTable places={places} />
        </Section>
      )}
      {courses.length > 0 && (
        <Section title="Training">
          <Curves courses={courses} all={allCurves} />
        </Section>
      )}
      <div class="columns">
        {stages.map((stage) => (
          <Funnel stage={stage} />
        ))}
      </div>
    </>
  );
}
