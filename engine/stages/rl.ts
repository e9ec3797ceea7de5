import type { Optimizer } from '../../schemas/stages/index.ts';
import { loadSolver, type ResolvedSolver, resolveModelSolver } from '../agent/solver.ts';
import { FatalError } from '../errors.ts';
import { locateWeights, type WeightsSource } from '../models/source.ts';
import { bundleModule, type UserModule } from '../recipe/user-module.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import type { Loss } from '../training/learner.ts';
import { loadReward } from '../training/rewards.ts';
import { type RolloutSettings, Rollouts } from '../training/rollouts.ts';
import { optimizerOf, total, trainingJob } from '../training/trainer.ts';
import { type StageKind, sandboxIdentity } from './stage.ts';

const VERSION = 1;

interface Rl {
  model: WeightsSource;
  tasks: string;
  solver: ResolvedSolver;
  reward?: UserModule;
  batching: Omit<RolloutSettings, 'seed' | 'generation' | 'tasks'>;
  loss: Loss;
  optimizer: Optimizer;
}

export const rl: StageKind<'rl', Rl> = {
  async resolve(settings, scope) {
    const { steps, group_size, groups_per_step, async_steps, divergence, temperature, reward } = settings;
    const { max_groups_per_step = 8 * groups_per_step } = settings;
    if (max_groups_per_step < groups_per_step)
      await scope.fault('max_groups_per_step', 'must be at least groups_per_step');
    return {
      model: await scope.weights('model', settings.model),
      tasks: await scope.stage('tasks', settings.tasks, 'tasks'),
      solver: await resolveModelSolver({ ...settings, top_p: 1 }, scope),
      reward:
        reward === undefined
          ? undefined
          : await scope.resolve('reward', (folder) => bundleModule(resolvePath(folder, reward))),
      batching: { steps, group_size, groups_per_step, max_groups_per_step, async_steps },
      loss: { kind: 'dppo', divergence, threshold: settings.divergence_threshold, temperature },
      optimizer: optimizerOf(settings),
    };
  },

  job({ model, solver, reward, batching, loss, optimizer, ...stage }, context) {
    const { store, seed, generation } = context;
    const tasks = context.input(stage.tasks).tasks ?? [];
    if (tasks.length === 0) throw new FatalError('There are no tasks to train on.');
    const digests = tasks.map(({ digest }) => digest);
    return trainingJob(
      {
        identity: {
          VERSION,
          generation,
          seed,
          digests,
          solver,
          reward,
          batching,
          sandbox: sandboxIdentity(context.sandbox),
        },
        start: locateWeights(model, context),
        optimizer,
        loss,
        tasks: digests,
        async source(learner, workspace, work) {
          const setUp = await loadSolver(solver, learner.model);
          return Rollouts.resume(
            { ...batching, seed, generation, tasks },
            { store, workspace, work, setUp, reward: await loadReward(reward) },
          );
        },
        summarize: (history) => ({
          steps_with_advantages: history.filter(({ groups }) => groups).length,
          episodes: total(history, 'episodes'),
          ungraded: total(history, 'ungraded'),
          lost: total(history, 'lost'),
          tokens: total(history, 'tokens'),
          trained_tokens: total(history, 'trained_tokens'),
          first_reward: history[0]?.mean_reward,
          last_reward: history.at(-1)?.mean_reward,
        }),
      },
      store,
    );
  },
};
