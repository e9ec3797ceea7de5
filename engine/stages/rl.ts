import type { StageSettings } from '../../schemas/stages/index.ts';
import { type ResolvedSolver, resolveModelSolver } from '../agent/solver.ts';
import { FatalError } from '../errors.ts';
import { resolveHandover } from '../open-instruct/handover.ts';
import { bundleModule, type UserModule } from '../recipe/user-module.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import { total } from '../training/history.ts';
import { trainingJob } from '../training/job.ts';
import { openPlayground } from '../training/playground.ts';
import { loadReward } from '../training/rewards.ts';
import { type RolloutSettings, Rollouts } from '../training/rollouts.ts';
import { type Method, type Objective, resolveTraining, type Training } from '../training/training.ts';
import { type StageKind, sandboxIdentity } from './stage.ts';

const VERSION = 1;

type Settings = StageSettings<'rl'>;
type Batching = Omit<RolloutSettings, 'steps' | 'seed' | 'tasks'>;

interface Rl extends Pick<Method, 'objective' | 'collapse' | 'max_logprob_mismatch'> {
  training: Training;
  tasks: string;
  steps: number;
  solver: ResolvedSolver;
  reward?: UserModule;
  batching: Batching;
  handover?: Settings;
}

export const rl: StageKind<'rl', Rl> = {
  async resolve(settings, scope) {
    const { steps, reward, collapse, max_logprob_mismatch } = settings;
    const batching = batchingOf(settings);
    if (batching.max_groups_per_step < batching.groups_per_step)
      await scope.fault('max_groups_per_step', 'must be at least groups_per_step');
    if ((batching.screen_size ?? 0) >= batching.group_size)
      await scope.fault('screen_size', 'must be under group_size');
    for (const key of ['screen_size', 'rest_epochs'] as const)
      if (batching[key] && batching.uniform_groups === 'keep') await scope.fault(key, 'needs uniform_groups: replace');

    const sampling = { ...settings, top_p: 1 };
    const solver = await resolveModelSolver(sampling, scope);
    return {
      training: await resolveTraining(settings, scope, sampling),
      tasks: await scope.stage('tasks', settings.tasks, 'tasks'),
      reward:
        reward === undefined
          ? undefined
          : await scope.resolve('reward', (folder) => bundleModule(resolvePath(folder, reward))),
      objective: objectiveOf(settings),
      handover: await resolveHandover(settings, scope, solver),
      ...{ solver, steps, batching, collapse, max_logprob_mismatch },
    };
  },

  job({ training, tasks: stage, solver, reward, batching, handover, ...method }, context) {
    const tasks = context.input(stage).tasks ?? [];
    if (tasks.length === 0) throw new FatalError('There are no tasks to train on.');
    const digests = tasks.map(({ digest }) => digest);
    return trainingJob(
      training,
      {
        ...method,
        identity: { VERSION, digests, solver, reward, batching, sandbox: sandboxIdentity(context.sandbox) },
        solver,
        played: tasks,
        handover: handover && { stage: handover, tasks, solver },
        source: async ({ model }, timeline, work) =>
          Rollouts.resume(
            { ...batching, steps: method.steps, seed: context.seed, tasks },
            { ...(await openPlayground(solver, model, context, work)), reward: await loadReward(reward) },
            timeline,
          ),
        curve: { name: 'reward', column: 'mean_reward' },
        count: (history) => ({
          steps_with_advantages: history.filter(({ groups }) => groups).length,
          episodes: total(history, 'episodes'),
          groups: total(history, 'groups'),
          ungraded: total(history, 'ungraded'),
          lost: total(history, 'lost'),
          tokens: total(history, 'tokens'),
          trained_tokens: total(history, 'trained_tokens'),
        }),
      },
      context,
    );
  },
};

function batchingOf(settings: Settings): Batching {
  const { group_size, groups_per_step, screen_size, rest_epochs, async_steps, slow_groups, shuffle_rewards } = settings;
  const hasCritic = settings.loss === 'ppo';
  const { max_groups_per_step = 8 * groups_per_step, uniform_groups = hasCritic ? 'keep' : 'replace' } = settings;
  return {
    ...{ group_size, groups_per_step, max_groups_per_step, uniform_groups, screen_size, rest_epochs },
    ...{ async_steps, slow_groups, shuffle_rewards },
    baseline: hasCritic ? 'none' : settings.advantages,
  };
}

/** It holds only what the chosen loss reads, so the settings of the others change no key. */
function objectiveOf(settings: Settings): Objective {
  const { loss: kind, temperature, kl_coefficient, clip_low, clip_high, update_epochs, mini_batches } = settings;
  const policy = {
    reduction: settings.loss_reduction,
    temperature,
    kl: kl_coefficient > 0 ? { coefficient: kl_coefficient, estimator: settings.kl_estimator } : undefined,
  };
  return {
    loss:
      kind === 'dppo'
        ? { ...policy, kind, divergence: settings.divergence, threshold: settings.divergence_threshold }
        : { ...policy, kind, clip_low, clip_high },
    critic: kind === 'ppo' ? settings.critic : undefined,
    update_epochs,
    mini_batches,
  };
}
