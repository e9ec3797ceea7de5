import { lookup, sum } from '../collections.ts';
import type { Row } from './csv.ts';
import type { Corpus, Difficulty, Performance, Profile, RunProfile } from './profile.ts';

/** As in the paper's Table 1, which has 1, 4 and 8. The last is the greatest k that there is. */
const ksOf = (runs: Performance[]) => {
  const most = Math.max(0, ...runs.map(({ pass_at_k }) => Object.keys(pass_at_k).length));
  return [...new Set([1, 4, 8, most])].filter((k) => k > 0 && k <= most).sort((a, b) => a - b);
};

const figuresOf = (measured: Performance, ks: number[]): Row => ({
  tasks_played: measured.tasks,
  episodes: measured.episodes,
  ungraded: measured.ungraded,
  lost: measured.lost,
  mean_reward: measured.mean_reward,
  standard_error: measured.standard_error,
  ...Object.fromEntries(ks.map((k) => [`pass@${k}`, measured.pass_at_k[k]])),
  mean_turns: measured.mean_turns,
  mean_tokens: measured.mean_tokens,
  mean_cost_usd: measured.mean_cost_usd,
});

const labelledAxes = ({ axes }: Profile) => Object.keys(axes).filter((axis) => axes[axis]?.model_labelled);

/** The analysis as tidy tables, by name. The plots are drawn from these. */
export function tablesOf(profiles: Profile[]) {
  const ks = ksOf(profiles.flatMap(({ runs }) => runs));
  const axisNames = [...new Set(profiles.flatMap(({ axes }) => Object.keys(axes)))];
  const forRuns = (rows: (run: RunProfile, profile: Profile) => Row[]) =>
    profiles.flatMap((profile) =>
      profile.runs.flatMap((run) =>
        rows(run, profile).map((row): Row => ({ corpus: profile.name, run: run.name, ...row })),
      ),
    );
  const source = (isLabelled = false) => (isLabelled ? 'model-labelled' : 'task');
  return {
    summary: profiles.flatMap((profile): Row[] => {
      const corpus = { corpus: profile.name, tasks: profile.tasks };
      const balances = {
        ...Object.fromEntries(axisNames.map((axis) => [`${axis}_balance`, lookup(profile.axes, axis)?.balance])),
        model_labelled: labelledAxes(profile).join(' '),
      };
      if (profile.runs.length === 0) return [{ ...corpus, ...balances }];
      return profile.runs.map((run) => ({
        ...corpus,
        ...balances,
        run: run.name,
        model: run.model,
        harness: run.harness,
        ...figuresOf(run, ks),
      }));
    }),
    composition: profiles.flatMap(({ name, axes, tasks: total }) =>
      Object.entries(axes).flatMap(([axis, { values, model_labelled }]) =>
        values.map(
          ({ value, tasks }): Row => ({
            corpus: name,
            axis,
            value,
            source: source(model_labelled),
            tasks,
            share: tasks / total,
          }),
        ),
      ),
    ),
    tiers: profiles.flatMap(({ name, tiers = {} }) => {
      const counts = Object.entries<number>(tiers);
      const total = sum(counts.map(([, tasks]) => tasks)) || 1;
      return counts.map(([tier, tasks]): Row => ({ corpus: name, tier, tasks, share: tasks / total }));
    }),
    pass_at_k: forRuns(({ pass_at_k }) => Object.entries(pass_at_k).map(([k, rate]) => ({ k: Number(k), rate }))),
    passes: forRuns(({ tasks_by_passes }) =>
      tasks_by_passes.map((tasks, passes) => ({ passes, tasks, share: tasks / sum(tasks_by_passes) })),
    ),
    by_axis: forRuns(({ by_axis }, { axes }) =>
      Object.entries(by_axis).flatMap(([axis, values]) =>
        values.map((measured) => ({
          axis,
          value: measured.value,
          source: source(axes[axis]?.model_labelled),
          ...figuresOf(measured, ks),
        })),
      ),
    ),
    commands: forRuns(({ commands }) =>
      Object.entries(commands).map(([kind, count]) => ({
        kind,
        commands: count,
        share: count / sum(Object.values(commands)),
      })),
    ),
  };
}
export type Tables = ReturnType<typeof tablesOf>;

/** One row for each task. */
export function taskRows(
  corpus: Corpus,
  axes: string[],
  { runs, axes: present }: Profile,
  difficulty: Difficulty,
): Row[] {
  const model_labelled = corpus.model_labelled.join(' ');
  const columns = Object.keys(present).map((axis) => [`axis:${axis}`, axes.indexOf(axis)] as const);
  return corpus.tasks.map(({ name, digest, values }, index) => {
    const { tier, rates } = difficulty[index] as Difficulty[number];
    const row: Row = { corpus: corpus.name, task: name, digest, model_labelled, tier };
    for (const [column, at] of columns) row[column] = values[at]?.join('; ');
    for (const [at, run] of runs.entries()) row[`pass_rate:${run.name}`] = rates[at];
    return row;
  });
}
