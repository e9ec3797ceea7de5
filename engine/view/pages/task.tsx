import { href } from '../address.ts';
import { Facts, leavesOf, Pairs, Section, Table } from '../parts/basics.tsx';
import { titleOf } from '../parts/scores.tsx';
import { Attempts } from '../parts/sets.tsx';
import type { Run, Stage } from '../run.ts';
import { findStage, found, isComparable, type Page, queryOf, setsOf, stageNamed, type Visit } from '../visit.ts';

export async function taskPage(visit: Visit): Promise<Page> {
  const { run, stage } = await findStage(visit);
  const named = (await stage.corpus?.tasks())?.filter(({ name }) => name === visit.query.task) ?? [];
  const { name, digest, instruction, metadata } = found(
    (await stage.corpus?.summaries(named))?.[0],
    'task',
    visit.query.task,
  );
  const origin = await originOf(run, stage, digest);
  const places = (await setsOf(run)).filter(({ set }) => set.tasks === stage.name && !set.metrics?.seeds);
  const rows = places.map(async (place) => [
    <a href={href('episodes', { ...queryOf(place), task: name })}>{titleOf(place)}</a>,
    isComparable(place.set) && (
      <Attempts place={place} episodes={(await place.set.episodes.list()).filter(({ task }) => task === name)} />
    ),
  ]);
  return {
    title: name,
    place: { run, stage },
    body: (
      <>
        <h1>{name}</h1>
        <Facts
          of={[
            <>
              from <a href={href('stage', queryOf({ run, stage: origin }))}>{origin.name}</a> ({origin.uses})
            </>,
            origin.uses === 'generate' && `seed ${origin.seed}`,
            <code>{digest}</code>,
          ]}
        />
        <Section title="Instruction">
          <pre class="prose">{instruction}</pre>
        </Section>
        <Section title="Axes">
          <Pairs of={leavesOf(metadata)} />
        </Section>
        {rows.length > 0 && (
          <Section title="Episodes">
            <Table head={['played in', 'attempts']} rows={await Promise.all(rows)} />
          </Section>
        )}
      </>
    ),
  };
}

/** The stage that made or imported a task, back through those that only passed it on. */
async function originOf(run: Run, stage: Stage, digest: string): Promise<Stage> {
  for (const input of stage.inputs) {
    const source = input.provider === 'stage' ? stageNamed(run, input.stage) : undefined;
    const tasks = await source?.corpus?.tasks();
    if (source && tasks?.some((task) => task.digest === digest)) return originOf(run, source, digest);
  }
  return stage;
}
