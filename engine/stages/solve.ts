import type { Precision } from '../../schemas/stages/index.ts';
import { needsModel, type ResolvedSolver, resolveSolver } from '../agent/solver.ts';
import type { ModelSource } from '../models/source.ts';
import { summarize } from '../report/metrics.ts';
import { priced } from '../report/stage-result.ts';
import { EpisodeSet, lossesOf, requirePrice } from './episodes.ts';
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
    const source = model !== undefined && needsModel(harness) ? await scope.model('model', model) : undefined;
    if (model && settings.max_cost_usd) await requirePrice(scope, 'max_cost_usd', model, source);
    return {
      tasks: await scope.stage('tasks', settings.tasks, 'tasks'),
      attempts: settings.attempts ?? (needsModel(harness) ? 8 : 1),
      solver,
      model: source,
      precision,
    };
  },

  job({ tasks, attempts, solver, model, precision }, context) {
    const suite = { tasks: context.input(tasks).tasks ?? [], attempts, solver };
    const set = new EpisodeSet(model, precision, [suite], context);
    return {
      identity: set.identity,
      reuseCaveat: set.reuseCaveat,
      work: () => [set.work()],
      async finish(lost) {
        const episodes = await set.gather(lost);
        const player = set.playerOf(suite);
        const metrics = summarize(priced(episodes, player));
        return { metrics, episodes, entrants: [{ player }], losses: lossesOf(episodes) };
      },
    };
  },
};
