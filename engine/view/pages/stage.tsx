import { fixed } from '../../report/figures.ts';
import { href, type Query } from '../address.ts';
import { Badge, count, Facts, leavesOf, Pairs, paged, Section, Table } from '../parts/basics.tsx';
import { progressFacts } from '../parts/graph.tsx';
import { resultsOf } from '../parts/results.tsx';
import type { Corpus, Run, Stage } from '../run.ts';
import { findStage, isLive, type Page, queryOf, setsOf, type Visit } from '../visit.ts';

const MAX_AXES = 5;
const MAX_AXIS_CHARS = 32;
/** Leaves out prompts and the taxonomy's prose. */
const MAX_SETTING_CHARS = 52;

export async function stagePage(visit: Visit): Promise<Page> {
  const { run, stage } = await findStage(visit);
  const progress = await run.progress();
  const own = progress.stages[stage.name];
  const hasScores = ['solve', 'evaluate', 'harbor'].includes(stage.uses);
  const metrics = leavesOf(hasScores ? {} : stage.metrics);
  const settings = leavesOf(stage.settings).filter(([path, value]) => path.length + value.length <= MAX_SETTING_CHARS);
  return {
    title: stage.name,
    place: { run, stage },
    is_live: isLive(run) && !stage.ref,
    body: (
      <>
        <h1>
          {stage.name} <Badge kind={own?.status ?? 'waiting'} />
        </h1>
        <Facts
          of={[
            stage.uses,
            ...progressFacts(stage, own),
            own?.lost && `${count(own.lost)} lost`,
            stage.seed !== undefined && `seed ${stage.seed}`,
            stage.ref && <code>{stage.ref}</code>,
          ]}
        />
        {await unscoredSets(run, stage)}
        {await resultsOf(run, [stage], progress, true)}
        {stage.corpus && (await taskList(stage.corpus, { ...queryOf({ run, stage }), page: visit.query.page }))}
        {metrics.length > 0 && (
          <Section title="Metrics">
            <Pairs of={metrics} />
          </Section>
        )}
        {settings.length > 0 && (
          <Section title="Settings" note="the short ones, as resolved">
            <Pairs of={settings} />
          </Section>
        )}
      </>
    ),
  };
}

async function unscoredSets(run: Run, stage: Stage) {
  const places = (await setsOf(run, [stage])).filter(({ set }) => !set.metrics);
  const { history = [] } = (await stage.training?.()) ?? {};
  const links = places.map((place) => {
    const [player] = place.set.players;
    const score = history.find(({ step }) => player?.provider === 'stage' && step === player.step)?.validation_reward;
    return (
      <a href={href('episodes', queryOf(place))}>
        {place.set.name} {place.set.kind === 'validation' && <small>{fixed(score)}</small>}
      </a>
    );
  });
  return (
    links.length > 0 && (
      <Section title="Episodes">
        <nav class="chips">{links}</nav>
      </Section>
    )
  );
}

async function taskList(corpus: Corpus, query: Query) {
  const { shown, pager } = paged(await corpus.tasks(), 'stage', query);
  const tasks = (await corpus.summaries(shown)).map((task) => ({ ...task, axes: new Map(leavesOf(task.metadata)) }));
  const names = new Set(tasks.flatMap(({ axes }) => [...axes.keys()]));
  const lengths = (axis: string) => tasks.map(({ axes }) => axes.get(axis)?.length ?? 0);
  const varies = (axis: string) => new Set(tasks.map(({ axes }) => axes.get(axis))).size > 1;
  const columns = [...names]
    .filter((axis) => varies(axis) && Math.max(...lengths(axis)) <= MAX_AXIS_CHARS)
    .slice(0, MAX_AXES);
  const rows = tasks.map(({ name, axes, instruction }) => [
    <a href={href('task', { ...query, page: undefined, task: name })}>{name}</a>,
    ...columns.map((axis) => axes.get(axis)),
    <span class="excerpt">{instruction.slice(0, 160)}</span>,
  ]);
  return (
    rows.length > 0 && (
      <Section title="Tasks">
        <Table head={['task', ...columns, 'instruction']} rows={rows} />
        {pager}
      </Section>
    )
  );
}
