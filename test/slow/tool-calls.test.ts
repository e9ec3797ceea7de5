import { expect, test } from 'vitest';
import { childrenOf, eventually, project, tinyModel } from '../support/project.ts';
import { pipeline } from '../support/tiny-training.ts';

test('a model learns bash_tool calls from oracle, survives its learner being killed, and its folder loads as a model', async () => {
  const files = pipeline();
  const prompts = { prompts: './prompts.yaml' };
  const folder = await project({
    ...files,
    'prompts.yaml': { ...files['prompts.yaml'], task: '{{ instruction }}', tool_description: 'Runs.' },
    'recipe.yaml': {
      name: 'tools',
      gpus: files['recipe.yaml'].gpus,
      models: { base: tinyModel() },
      stages: {
        target: files['recipe.yaml'].stages.target,
        traces: { uses: 'solve', tasks: 'target', harness: 'oracle', ...prompts },
        warm: { uses: 'sft', model: 'base', episodes: 'traces', epochs: 200, learning_rate: 4e-3 },
      },
    },
  });
  const running = folder.tmax('run', 'recipe.yaml', '--json');
  await eventually(async () => (await folder.events()).some(({ step }) => step > 5)).toBe(true);
  process.kill((await childrenOf(running.pid)).find(({ command }) => command.includes('tmax_learner')).pid, 'SIGKILL');
  const { stdout, stderr } = await running;
  expect(stderr).toContain('warm: trying again');

  const exported = { provider: 'huggingface', model: JSON.parse(stdout).stages.warm.dir };
  const solved = {
    uses: 'solve',
    tasks: 'target',
    model: 'exported',
    attempts: 1,
    temperature: 0,
    max_steps: 3,
    max_tokens: 150,
    ...prompts,
  };
  await folder.write({ 'again.yaml': { extends: './recipe.yaml', models: { exported }, stages: { solved } } });
  const { stages } = JSON.parse((await folder.tmax('run', 'again.yaml', '--json')).stdout);
  expect(await folder.episodes(stages.solved)).toMatchObject([{ outcome: { reward: 1 }, stop: 'submitted', steps: 2 }]);
});
