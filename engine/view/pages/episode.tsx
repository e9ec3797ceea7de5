import { scoreOf } from '../../agent/outcome.ts';
import { groupBy } from '../../collections.ts';
import { decimal } from '../../format.ts';
import { dollars } from '../../report/figures.ts';
import { href } from '../address.ts';
import { byOutcome, byTask, outcomeName } from '../filters.ts';
import { Badge, count, counted, Facts, Section, spoken } from '../parts/basics.tsx';
import { type Block, blocksOf, flaggedLine } from '../transcript.ts';
import { findSet, found, type Page, patienceOf, queryOf, type Visit } from '../visit.ts';

export async function episodePage(visit: Visit): Promise<Page> {
  const place = await findSet(visit);
  const { run, set } = place;
  const query = { ...visit.query, ...queryOf(place) };
  const episode = found(await set.episodes.find(query.episode ?? ''), 'episode', query.episode);
  const { task, outcome, stop, usage, cost_usd, step } = episode;
  const { messages = [], verifier_log = '' } = (await set.episodes.transcript(episode)) ?? {};
  const blocks = blocksOf(messages);
  const flagged = groupBy(
    blocks.filter(({ flags }) => flags.length > 0),
    ({ text }) => flaggedLine(text).trim().slice(0, 200),
  );

  // Where it is in a list depends on how much of that has been read.
  const mayGrow = query.flagged || (set.kind === 'rollouts' && !query.step) || set.kind === 'unfinished';
  const isWhole = !mayGrow || (await set.episodes.scan(patienceOf(visit))) === 1;
  const listed = byOutcome(await byTask(place, query), query);
  const at = listed.findIndex(({ id }) => id === episode.id);
  const beside = (offset: number) => {
    const other = at < 0 ? undefined : listed[at + offset];
    return other && href('episode', { ...query, episode: other.id });
  };
  return {
    title: task,
    place,
    body: (
      <div class="reader">
        <div class="heading">
          <h1>
            {task} <Badge kind={outcomeName(episode)} />
          </h1>
          <nav class="pager">
            <a href={beside(-1)}>← Previous</a>
            <a href={href('episodes', { ...query, episode: undefined })}>
              {at < 0 || !isWhole ? 'List' : `${count(at + 1)} of ${count(listed.length)}`}
            </a>
            <a href={beside(1)}>Next →</a>
          </nav>
        </div>
        <Facts
          of={[
            outcome.kind !== 'lost' && `reward ${decimal(scoreOf(outcome))}`,
            step && `step ${step}`,
            stop && spoken(stop),
            episode.glance && counted(episode.glance.turns, 'turn'),
            usage?.prompt_tokens && `${count(usage.prompt_tokens)} tokens in, ${count(usage.completion_tokens)} out`,
            cost_usd && dollars(cost_usd),
            set.tasks && <a href={href('task', { run: run.id, stage: set.tasks, task })}>task and axes</a>,
            <a href={href('lineage', queryOf(place))}>lineage</a>,
          ]}
        />
        {(outcome.kind !== 'graded' || flagged.size > 0) && (
          <ul class="notes">
            {outcome.kind !== 'graded' && (
              <li>
                <b>{spoken(outcome.cause)}</b> {outcome.detail}
              </li>
            )}
            {[...flagged].map(([line, repeats]) => (
              <li>
                {repeats[0]?.flags.map((flag) => (
                  <Badge kind="flagged">{flag}</Badge>
                ))}
                <code>{line}</code> <small>turn {repeats.map(({ turn }) => turn).join(', ')}</small>
              </li>
            ))}
          </ul>
        )}
        {blocks.length === 0 && <p>It has no transcript.</p>}
        {[...groupBy(blocks, ({ turn }) => String(turn))].map(([turn, parts]) => (
          <div class="turn">
            <span>{turn === '0' ? '' : turn}</span>
            <div>{parts.map(shown)}</div>
          </div>
        ))}
        <Section title="Verifier log">
          {verifier_log.trim() ? <pre class="log">{verifier_log}</pre> : <p class="muted">It is empty.</p>}
        </Section>
      </div>
    ),
  };
}

const FOLDS = { system: 'System prompt', user: 'Prompt', reasoning: 'Reasoning' };

function shown({ kind, text, flags }: Block) {
  const trimmed = kind === 'output' ? text.trimEnd() : text.trim();
  const block = <pre class={flags.length > 0 ? `${kind} flagged` : kind}>{trimmed}</pre>;
  if (!(kind in FOLDS)) return block;
  return (
    <details open={kind !== 'system'}>
      <summary>{FOLDS[kind as keyof typeof FOLDS]}</summary>
      {block}
    </details>
  );
}
