import { call, SUBMIT } from './model-server.mjs';
import { project, serve, task } from './project.ts';

const SOLVE = 'echo 42 >/app/answer';

/** An `evaluate` stage with two models, two harnesses, a bad call, a cost limit and a task that gives no reward. */
export async function scoredProject() {
  const server = await serve(({ model, tools, turn, task }) => {
    const command = model === 'good' || task.startsWith('easy') ? SOLVE : 'true';
    if (!tools) return { content: `<command>${command}</command>` };
    if (turn > 0) return { tool_calls: [call(SUBMIT)] };
    const broken = { ...call('', 'broken'), function: { name: 'bash', arguments: '[1' } };
    return { content: 'Half an emoji: \ud83d', reasoning: 'Hmm.', tool_calls: [broken, call(command)] };
  });
  // The scripted server counts 10 tokens in and 2 out, so a reply costs $0.02.
  const price = { input_per_million: 1000, output_per_million: 5000 };
  const folder = await project({
    ...task('easy'),
    ...task('hard'),
    ...task('mute', { test: 'true' }),
    'prompts.yaml': { system: 'Call the tool.' },
    'recipe.yaml': {
      name: 'scores',
      sandbox: { concurrency: 4 },
      models: { poor: { ...server.model, price }, good: { ...server.model, model: 'good', price } },
      stages: {
        all: { uses: 'import', from: 'tasks' },
        one: { uses: 'import', from: 'tasks/hard' },
        scores: {
          uses: 'evaluate',
          models: ['poor', 'good'],
          temperature: 0.3,
          prompts: 'prompts.yaml',
          suites: {
            tool: { tasks: 'all', attempts: 1 },
            tags: { tasks: 'one', attempts: 1, harness: 'command_tags', top_p: 0.5, max_cost_usd: 0.05 },
          },
        },
      },
    },
  });
  return { folder, server, scores: (await folder.run()).stages.scores };
}
