import type { Precision } from '../../schemas/stages/index.ts';
import { needsModel, type ResolvedSolver, resolveSolver } from '../agent/solver.ts';
import type { ModelSource } from '../models/source.ts';
import { summarize } from '../report/metrics.ts';
import { EpisodeSet, lossesOf } from './episodes.ts';
import type { StageKind } from './stage.ts';

interface Solve {
  tasks: string;
  attempts: number;
  solver: ResolvedSolver;
  model?: ModelSource;
  precision: Precision;
}

export const solve: StageKind<'solve', Solve> = {
  async resolve(settings, scope) {
    const { harness, model, precision } = settings;
    const solver = await resolveSolver(settings, scope);
    // A harness that is itself faulty says nothing about whether a model is needed.
    if (solver.player === 'model' && solver.harness && model === undefined) {
      await scope.fault('model', `is required by the harness "${harness}"`);
    }
    return {
      tasks: await scope.stage('tasks', settings.tasks, 'tasks'),
      attempts: settings.attempts ?? (needsModel(harness) ? 8 : 1),
      solver,
      model: model !== undefined && needsModel(harness) ? await scope.model('model', model) : undefined,
      precision,
    };
  },

  job({ tasks, attempts, solver, model, precision }, context) {
    const set = new EpisodeSet(
      solver,
      model,
      precision,
      [{ tasks: context.input(tasks).tasks ?? [], attempts }],
      context,
    );
    return {
      identity: set.identity,
      reuseCaveat: set.reuseCaveat,
      work: () => [set.work()],
      async finish(lost) {
        const episodes = await set.gather(lost);
        return { metrics: summarize(episodes), episodes, losses: lossesOf(episodes) };
      },
    };
  },
};
