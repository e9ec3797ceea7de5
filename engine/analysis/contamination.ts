import type { Names } from '../../schemas/stages/corpus-fields.ts';
import type { Scope } from '../recipe/scope.ts';
import type { StageContext } from '../stages/stage.ts';
import { mapTasks } from '../tasks/library.ts';
import type { Criterion, Drop, Given } from './criterion.ts';
import { toCsv } from './csv.ts';
import { openLosses, resolveStages } from './inputs.ts';
import { findRepeats, findStandouts } from './similarity.ts';
import { WordRuns } from './word-runs.ts';

/** Enough to recognise a match by, and little enough for a corpus that matches whole. */
const EVIDENCE_WORDS = 60;

type Against<Settings> = Omit<Settings, 'against'> & { against: string[] };

const resolveAgainst =
  (key: string) =>
  async <Settings extends { against: Names }>(settings: Settings, scope: Scope) => ({
    ...settings,
    against: await resolveStages(scope, [key, 'against'], settings.against, 'tasks'),
  });

/** A suite that is incomplete lacks tasks that could have matched, so the result is not final. */
function suitesOf(against: string[], input: StageContext['input']) {
  const suites = against.map((stage) => ({ stage, tasks: input(stage).tasks ?? [] }));
  return { suites, losses: against.flatMap((stage) => openLosses(input(stage))) };
}

export const decontaminate: Criterion<Given<'decontaminate'>, Against<Given<'decontaminate'>>> = {
  resolve: resolveAgainst('decontaminate'),

  prepare({ against, words }, { store, input }) {
    const { suites, losses } = suitesOf(against, input);
    return {
      identity: { suites, words },
      losses,
      async apply(tasks) {
        const indexes = await Promise.all(
          suites.map(async (suite) => ({
            ...suite,
            runs: new WordRuns(await mapTasks(store, suite.tasks, ({ instruction }) => instruction), words),
            counts: { contaminated: 0, window_hits: 0, windows: 0 },
          })),
        );
        const drops = await mapTasks(store, tasks, ({ instruction }) => {
          let drop: Drop | undefined;
          for (const { stage, tasks, runs, counts } of indexes) {
            const { windows, hits, longest } = runs.overlap(instruction);
            counts.windows += windows;
            counts.window_hits += hits;
            if (!longest) continue;
            counts.contaminated++;
            drop ??= {
              stage,
              match: tasks[longest.document]?.name,
              evidence: longest.words.slice(0, EVIDENCE_WORDS).join(' '),
            };
          }
          return drop;
        });
        const rows = indexes.map(({ stage, counts }) => {
          return {
            suite: stage,
            words,
            tasks: tasks.length,
            rate: counts.contaminated / (tasks.length || 1),
            ...counts,
          };
        });
        return { drops, files: { 'contamination.csv': toCsv(rows) } };
      },
    };
  },
};

const rounded = (similarity: number) => Number(similarity.toFixed(4));

export const paraphrases: Criterion<Given<'paraphrases'>, Against<Given<'paraphrases'>>> = {
  resolve: resolveAgainst('paraphrases'),

  prepare({ against, ...least }, { input, embeddings }) {
    const { suites, losses } = suitesOf(against, input);
    return {
      identity: { suites, ...least },
      losses,
      embeds: suites.flatMap(({ tasks }) => tasks),
      async apply(tasks) {
        const vectors = await embeddings().read(tasks);
        const drops = new Array<Drop | undefined>(tasks.length).fill(undefined);
        // One suite at a time, so that no suite changes the margins of another.
        for (const { stage, tasks: benchmark } of suites) {
          const matches = await findStandouts(vectors, await embeddings().read(benchmark), least);
          for (const [at, match] of matches.entries()) {
            drops[at] ??= match && {
              stage,
              match: benchmark[match.row]?.name,
              similarity: rounded(match.similarity),
              evidence: `margin ${rounded(match.margin)}`,
            };
          }
        }
        return { drops };
      },
    };
  },
};

export const near_duplicates: Criterion<Given<'near_duplicates'>> = {
  prepare: ({ threshold }, { embeddings }) => ({
    identity: { threshold },
    async apply(tasks) {
      const matches = await findRepeats(await embeddings().read(tasks), threshold);
      return {
        drops: matches.map(
          (match) => match && { match: tasks[match.row]?.name, similarity: rounded(match.similarity) },
        ),
      };
    },
  }),
};
