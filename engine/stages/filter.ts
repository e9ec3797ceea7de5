import assert from 'node:assert';
import { criteria as criterionFields } from '../../schemas/stages/filter.ts';
import { decontaminate, near_duplicates, paraphrases } from '../analysis/contamination.ts';
import { axes, gates, not_axes, pass_rate, sample, split, without } from '../analysis/criteria.ts';
import type { Criterion, CriterionName } from '../analysis/criterion.ts';
import { type Row, toCsv } from '../analysis/csv.ts';
import { type DrawnManifest, type Rounds, roundsOf } from '../analysis/draws.ts';
import { type EmbeddingModel, Embeddings, resolveEmbedding } from '../analysis/embeddings.ts';
import { gatherTasks } from '../tasks/library.ts';
import type { StageKind } from './stage.ts';

const VERSION = 2;

const CRITERIA: Record<CriterionName, Criterion<unknown>> = {
  ...{ axes, not_axes, gates, pass_rate, without },
  ...{ decontaminate, paraphrases, near_duplicates, split, sample },
};

const DROPPED_COLUMNS = ['task', 'criterion', 'stage', 'match', 'similarity', 'evidence'];

interface Filter {
  tasks: string;
  criteria: [CriterionName, unknown][];
  embedding?: EmbeddingModel;
}

export const filter: StageKind<'filter', Filter> = {
  async resolve(settings, scope) {
    const names = Object.keys(criterionFields) as CriterionName[];
    const criteria: Filter['criteria'] = [];
    for (const name of names.filter((name) => settings[name] !== undefined)) {
      const given = settings[name];
      criteria.push([name, await scope.resolve(name, () => CRITERIA[name].resolve?.(given, scope) ?? given)]);
    }
    const tasks = await scope.stage('tasks', settings.tasks, 'tasks');
    if (criteria.length === 0) await scope.fault('uses', `a filter needs a criterion; accepted: ${names.join(', ')}`);
    if (!(settings.paraphrases ?? settings.near_duplicates) || scope.hasFaults()) return { tasks, criteria };
    const embedding = await scope.resolve(['embedding', 'model'], (from) => resolveEmbedding(settings.embedding, from));
    return { tasks, criteria, embedding };
  },

  job({ tasks: stage, criteria, embedding }, context) {
    const input: DrawnManifest = context.input(stage);
    const given = input.tasks ?? [];
    const embeddings = embedding && new Embeddings(embedding, context);
    const rounds = roundsOf([input]);
    const sieves = criteria.map(([name, settings]) => ({
      name,
      ...CRITERIA[name].prepare(settings, {
        ...context,
        rounds,
        embeddings: () => embeddings ?? assert.fail(`${name} has no model.`),
      }),
    }));
    const after = (kind: keyof Rounds) => rounds[kind] + Number(sieves.some(({ name }) => name === kind));
    return {
      identity: {
        VERSION,
        given,
        rounds: input.rounds,
        sieves: sieves.map(({ name, identity }) => [name, identity]),
        model: embeddings?.key,
      },
      work: () => (embeddings ? [embeddings.work([...given, ...sieves.flatMap(({ embeds = [] }) => embeds)])] : []),
      async finish() {
        let tasks = given;
        const dropped: Row[] = [];
        const counts: Record<string, number> = {};
        const files: Record<string, string> = {};
        for (const { name, apply } of sieves) {
          const { drops, ...sifted } = await apply(tasks);
          const before = dropped.length;
          tasks = tasks.filter((task, at) => {
            if (drops[at]) dropped.push({ task: task.name, criterion: name, ...drops[at] });
            return !drops[at];
          });
          counts[`dropped_by_${name}`] = dropped.length - before;
          Object.assign(files, sifted.files);
        }
        const result = await gatherTasks(context.store, tasks);
        return {
          ...result,
          rounds: { split: after('split'), sample: after('sample') } satisfies Rounds,
          metrics: { ...result.metrics, ...counts },
          files: { ...files, 'dropped.csv': toCsv(dropped, DROPPED_COLUMNS) },
          losses: sieves.flatMap(({ losses = [] }) => losses),
        };
      },
    };
  },
};
