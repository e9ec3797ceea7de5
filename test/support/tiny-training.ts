import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { tinyModel } from './project.ts';

export const solver = { harness: 'command_tags', prompts: './prompts.yaml', max_steps: 2, max_tokens: 40 };
const family = (word) => ({ instructions: ['Go.'], solution: [`touch ${word}`], verifier: `test -e ${word}` });

// SFT shows two answers to one prompt, and RL rewards one of them.
export const pipeline = () => ({
  'prompts.yaml': { system: '', observation: '{{ exit_code }}', format_error: '?' },
  't.yaml': { families: { a: family('a'), b: family('b') } },
  'recipe.yaml': {
    name: 'tiny',
    sandbox: { concurrency: 4 },
    // Tiny tensors gain nothing from a second thread, which would take a core from the tests beside these.
    gpus: { env: { OMP_NUM_THREADS: '1' } },
    models: { base: tinyModel() },
    stages: {
      both: { uses: 'generate', templates: './t.yaml', count: 6 },
      target: { uses: 'generate', templates: './t.yaml', families: ['a'], count: 1 },
      traces: { uses: 'solve', tasks: 'both', harness: 'oracle', play_as: 'command_tags', prompts: './prompts.yaml' },
      warm: {
        uses: 'sft',
        model: 'base',
        episodes: 'traces',
        epochs: 150,
        batch_size: 6,
        learning_rate: 4e-3,
        precision: 'float32',
      },
      policy: {
        ...{ uses: 'rl', model: 'warm', tasks: 'target', ...solver, precision: 'float32' },
        ...{ steps: 4, group_size: 8, groups_per_step: 1, max_groups_per_step: 2, async_steps: 0, learning_rate: 3e-4 },
      },
      scores: {
        uses: 'evaluate',
        models: ['base', 'warm', 'policy'],
        ...solver,
        temperature: 1,
        suites: { a: { tasks: 'target', attempts: 16, allow_trained_on: true } },
      },
    },
  },
});

export const jsonLines = async (...path) =>
  (await readFile(join(...path), 'utf8'))
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
