import { tinyModel } from './project.ts';

/** The files of a recipe whose stage `policy` trains the tiny model on random rewards. */
export const noisyTraining = (gpus, settings = {}, reward = 'export default () => Math.random();') => ({
  'reward.js': reward,
  't.yaml': { families: { a: { instructions: ['Go.'], solution: ['touch a'], verifier: 'test -e a' } } },
  'recipe.yaml': {
    name: 'noise',
    sandbox: { concurrency: 2 },
    gpus,
    models: { base: tinyModel() },
    stages: {
      tasks: { uses: 'generate', templates: './t.yaml', count: 1 },
      policy: {
        ...{ uses: 'rl', model: 'base', tasks: 'tasks', reward: './reward.js', collapse: { action: 'ignore' } },
        ...{ harness: 'command_tags', prompts: 'terse', max_steps: 1, max_tokens: 8 },
        ...{ group_size: 2, groups_per_step: 1, async_steps: 0, precision: 'float32', max_logprob_mismatch: 1e-3 },
        ...settings,
      },
    },
  },
});
