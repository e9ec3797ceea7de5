import { join } from 'node:path';
import { expect, test } from 'vitest';
import { askHarbor } from '../support/harbor.ts';
import { scoredProject } from '../support/scored.ts';

/** Parses every file with Harbor's models, and works out the job's statistics again from its trials. */
const READ_JOB = `
import json, sys
from pathlib import Path
from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult, JobStats
from harbor.models.trajectories import Trajectory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult

def parse(model, pattern):
    return [model.model_validate_json(path.read_text()) for path in sorted(Path(sys.argv[1]).glob(pattern))]

def counts(stats):
    evals = {
        key: [entry.n_trials, entry.n_errors, {float(value): sorted(names) for value, names in entry.reward_stats.get("reward", {}).items()}, entry.exception_stats]
        for key, entry in stats.evals.items()
    }
    return [stats.n_completed_trials, stats.n_errored_trials, round(stats.cost_usd or 0, 9), evals]

[job], [_] = parse(JobResult, "result.json"), parse(JobConfig, "config.json")
print(json.dumps({
    "trials": len(parse(TrialConfig, "*/config.json")),
    "trajectories": len(parse(Trajectory, "*/agent/trajectory.json")),
    "written": counts(job.stats),
    "recomputed": counts(JobStats.from_trial_results(parse(TrialResult, "*/result.json"))),
}))
`;

test("Harbor's parser accepts exported jobs and trajectories, and counts them as we do", {
  timeout: 480_000,
}, async () => {
  const { folder, scores } = await scoredProject();
  const modelless = ['oracle', 'nop'].flatMap((harness) => [
    '--set',
    `stages.${harness}={ uses: solve, tasks: all, harness: ${harness} }`,
  ]);
  const { oracle, nop } = (await folder.run(...modelless)).stages;
  for (const [name, { dir }, trials, trajectories] of [
    ['scores', scores, 8, 8],
    ['oracle', oracle, 3, 3],
    ['nop', nop, 3, 0],
  ]) {
    expect(await folder.tmax('report', dir, '--export', name)).toMatchObject({ exitCode: 0 });
    const job = await askHarbor(READ_JOB, join(folder.root, name));
    expect(job).toMatchObject({ trials, trajectories });
    expect(job.written).toEqual(job.recomputed);
  }
});
