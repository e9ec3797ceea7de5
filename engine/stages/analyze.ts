import { USUAL_AXES } from '../../schemas/stages/analyze.ts';
import { SeenAxes, valuesOn } from '../analysis/axes.ts';
import { type Row, toCsv } from '../analysis/csv.ts';
import { openLosses, resolveStages } from '../analysis/inputs.ts';
import { type Labelling, Labels, resolveLabelling } from '../analysis/labels.ts';
import { bucketCounts, type Corpus, profile } from '../analysis/profile.ts';
import { type Run, runsOfJobs, runsOfStage } from '../analysis/runs.ts';
import { tablesOf, taskRows } from '../analysis/tables.ts';
import { type Vocabulary, vocabularyOf } from '../analysis/vocabulary.ts';
import { mapLimit } from '../async.ts';
import { FatalError } from '../errors.ts';
import { resolveTaxonomy } from '../generation/mix.ts';
import { knownByName } from '../models/source.ts';
import type { ScoredManifest } from '../report/stage-result.ts';
import { mapTasks } from '../tasks/library.ts';
import type { StageContext, StageKind } from './stage.ts';

const VERSION = 2;

interface Analyze {
  tasks: string[];
  /** `solve` and `evaluate` stages. */
  played: string[];
  jobs: Run[];
  /** Those that the recipe names, which tasks must therefore have. */
  axes?: string[];
  buckets: Record<string, number>;
  vocabulary: Vocabulary;
  label?: Labelling;
}

export interface AnalysisMetrics {
  /** The rows of summary.csv. */
  summary: Row[];
}

export const analyze: StageKind<'analyze', Analyze> = {
  async resolve(settings, scope) {
    const { mix, domains, buckets = {}, label } = settings;
    const taxonomy = await resolveTaxonomy({ mix, domains }, scope);
    const vocabulary = taxonomy ? vocabularyOf(taxonomy) : {};
    const tasks = await resolveStages(scope, ['tasks'], settings.tasks, 'tasks');
    const jobs = await scope.resolve('jobs', (folder) => runsOfJobs([settings.jobs ?? []].flat(), folder));
    return {
      tasks,
      played: [
        ...(await resolveStages(scope, ['episodes'], settings.episodes, 'episodes')),
        ...(await resolveStages(scope, ['scores'], settings.scores, 'scores')),
      ],
      jobs,
      axes: settings.axes === undefined ? undefined : [settings.axes].flat(),
      buckets,
      vocabulary,
      label: label && !scope.hasFaults() ? await resolveLabelling(label, tasks, vocabulary, scope) : undefined,
    };
  },

  job(settings, context) {
    const { store, input } = context;
    const { label, ...rest } = settings;
    const labels = label && new Labels(label, context);
    const played = settings.played.map((stage) => ({ stage, manifest: input(stage) as ScoredManifest }));
    const given = settings.tasks.map((stage) => input(stage).tasks);
    return {
      identity: { VERSION, ...rest, given, played, labels: labels?.identity },
      reuseCaveat: label && knownByName(label.model),
      work: () => (labels ? [labels.work()] : []),
      async finish(lost) {
        const labelled = await labels?.gather(lost);
        const { corpora, axes } = await placeTasks(settings, labelled?.byDigest, context);
        const buckets = bucketCounts(corpora, axes, settings.vocabulary, settings.buckets);
        const ownRuns = await mapLimit(played, 1, ({ stage, manifest }) => runsOfStage(stage, manifest, store));
        const runs = [...ownRuns.flat(), ...settings.jobs];
        const results = corpora.map((corpus) => ({ corpus, ...profile(corpus, axes, buckets, runs) }));
        const profiles = results.map(({ summary }) => summary);
        const isUsed = (run: Run) => profiles.some((profile) => profile.runs.some(({ name }) => name === run.name));
        // An `evaluate` stage may have other suites too, so one of its runs is enough.
        const idle = [...ownRuns, ...settings.jobs.map((run) => [run])].find((group) => !group.some(isUsed));
        if (idle) throw new FatalError(`${idle[0]?.name} played no task of ${settings.tasks.join(' or ')}.`);

        const tables = tablesOf(profiles);
        const tasks = results.flatMap(({ corpus, summary, difficulty }) => taskRows(corpus, axes, summary, difficulty));
        const filled = Object.entries({ ...tables, tasks }).filter(([, rows]) => rows.length > 0);
        return {
          metrics: { summary: tables.summary } satisfies AnalysisMetrics,
          files: {
            'analysis.json': `${JSON.stringify({ corpora: profiles, labels: labelled?.summary }, null, 2)}\n`,
            ...Object.fromEntries(filled.map(([name, rows]) => [`${name}.csv`, toCsv(rows)])),
            ...(await import('../analysis/plots.ts')).plotsOf(tables),
          },
          losses: [...(labelled?.losses ?? []), ...played.flatMap(({ manifest }) => openLosses(manifest))],
        };
      },
    };
  },
};

/** Reads where each task lies on each axis. */
async function placeTasks(
  { tasks: stages, axes: named, label }: Analyze,
  labels: Map<string, Record<string, string>> | undefined,
  { store, input }: StageContext,
): Promise<{ corpora: Corpus[]; axes: string[] }> {
  const labelledAxes = label?.axes.map(({ name }) => name) ?? [];
  const wanted = [...new Set([...(named ?? USUAL_AXES), ...labelledAxes])];
  const seen = new SeenAxes();
  const corpora = await mapLimit(stages, 1, async (name) => {
    const model_labelled = label?.tasks.includes(name) ? labelledAxes : [];
    const tasks = await mapTasks(store, input(name).tasks ?? [], ({ name, digest, metadata }) => {
      seen.add(metadata);
      const sourceOf = (axis: string) => (model_labelled.includes(axis) ? (labels?.get(digest) ?? {}) : metadata);
      return { name, digest, values: wanted.map((axis) => valuesOn(sourceOf(axis), axis)) };
    });
    return { name, tasks, model_labelled };
  });
  seen.require((named ?? []).filter((axis) => !labelledAxes.includes(axis)));
  return { corpora, axes: wanted };
}
