import { join } from 'node:path';
import { execa } from 'execa';
import { expect, test } from 'vitest';
import { digestFile } from '../../engine/hash.ts';
import { learnerPython } from '../../engine/hosts/python.ts';
import { ChatFormat } from '../../engine/models/chat-format.ts';
import { tokenize } from '../../engine/models/token-transcript.ts';
import { childrenOf, eventually, isRunning, project, task, tinyModel } from '../support/project.ts';
import { HERMES_TEMPLATE, XML_TEMPLATE } from '../support/qwen-like.ts';
import { jsonLines } from '../support/tiny-training.ts';

const lines = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join('');

const WRITE_MODELS = `import sys
from pathlib import Path
from tiny_model import write_model
from transformers import AutoTokenizer
markup = [f"<{end}{tag}>" for tag in ("think", "tool_call", "tool_response") for end in ("", "/")]
hybrid = {"layer_types": ["linear_attention", "full_attention"]}
hybrid |= {f"linear_{kind}_head_dim": 16 for kind in ("key", "value")} | {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
for name, kind, settings in [("qwen3", "qwen3", {}), ("qwen35", "qwen3_5_text", hybrid)]:
    folder = write_model(Path(sys.argv[1]) / name, kind, vocab_size=272, **settings)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(markup)
    tokenizer.save_pretrained(folder)`;

test('models of Qwen3’s and Qwen3.5’s architectures learn to think and call tools, and go on to RL', async () => {
  const turn = (reasoning_content, command) => ({
    role: 'assistant',
    reasoning_content,
    tool_calls: [{ function: { name: 'bash', arguments: { command } } }],
  });
  // Two answers are shown, and RL rewards one of them.
  const row = (answer) => ({
    tools: [{ name: 'bash' }],
    messages: [
      { role: 'user', content: 'Go.' },
      turn('Write.', `>/app/${answer}`),
      { role: 'tool', content: '0' },
      turn('End.', 'echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT'),
    ],
  });
  const solver = { tasks: 'mine', prompts: './prompts.yaml', max_steps: 2, max_tokens: 130, precision: 'float32' };
  const verifier = '[ -e /app/x ] && r=1 || r=0; echo $r >/logs/verifier/reward.txt';
  const folder = await project({
    ...task('x', { test: verifier, files: { 'instruction.md': 'Go.' } }),
    'prompts.yaml': { system: '', task: '{{ instruction }}', observation: '{{ exit_code }}' },
    'rows.jsonl': lines([row('x'), row('y')]),
    'recipe.yaml': {
      name: 'qwen',
      sandbox: { concurrency: 2 },
      models: Object.fromEntries(['qwen3', 'qwen35'].map((model) => [model, { provider: 'huggingface', model }])),
      stages: {
        mine: { uses: 'import', from: 'tasks' },
        warm: {
          ...{ uses: 'sft', episodes: { file: 'rows.jsonl' }, epochs: 130, learning_rate: 6e-3, precision: 'float32' },
          sweep: { model: ['qwen3', 'qwen35'] },
        },
        policy: {
          ...{ uses: 'rl', model: 'warm', ...solver, temperature: 0.5 },
          ...{ steps: 1, group_size: 4, groups_per_step: 1, async_steps: 0 },
        },
        solved: { uses: 'solve', model: 'policy', ...solver, attempts: 1, temperature: 0 },
      },
    },
  });
  await execa(await learnerPython(), ['-c', WRITE_MODELS, folder.root], { cwd: 'learner/tests' });
  await folder.write({ 'qwen3/chat_template.jinja': HERMES_TEMPLATE, 'qwen35/chat_template.jinja': XML_TEMPLATE });
  const { stages, status, stderr } = await folder.run();
  expect(status, stderr).toBe('done');

  for (const [model, call] of Object.entries({ qwen3: '{"name": "bash"', qwen35: '<function=bash>' })) {
    const policy = stages[`policy+warm.model=${model}`];
    const [step] = await jsonLines(policy.dir, 'metrics.jsonl');
    expect(step.groups).toBe(1);
    expect(step.logprob_diff_max).toBeLessThan(1e-2);

    const [{ stop, messages, tools, usage }] = await folder.episodes(stages[`solved+warm.model=${model}`]);
    expect(stop).toBe('submitted');
    expect(messages.flatMap(({ reasoning_content }) => reasoning_content ?? [])).toEqual(['Write.', 'End.']);
    // What the model sampled, turn by turn, is as long as what SFT renders, and SFT trained on just its replies.
    const format = await ChatFormat.load(policy.dir);
    const { tokens, mask } = tokenize(format, messages, tools);
    const replies = mask.filter(Boolean).length;
    const starts = mask.flatMap((isReply, index) => (isReply && !mask[index - 1] ? [index] : []));
    expect(format.decode(tokens)).toContain(call);
    expect(usage).toEqual({ prompt_tokens: starts[0] + starts[1], completion_tokens: replies });
    expect(stages[`warm+model=${model}`].metrics).toMatchObject({
      tokens: 130 * 2 * tokens.length,
      trained_tokens: 130 * 2 * replies,
    });
  }
});

test('a killed and an unbroken SFT run give the same weights', async () => {
  const chat = (number) => ({
    messages: [
      { role: 'user', content: `${number}?` },
      { role: 'assistant', content: `${number * number}` },
    ],
  });
  const warm = { uses: 'sft', model: 'base', epochs: 30, batch_size: 2, learning_rate: 1e-3, save_every: 14 };
  const files = {
    'rows.jsonl': lines([...Array(20).keys()].map(chat)),
    'recipe.yaml': {
      name: 'resume',
      models: { base: tinyModel() },
      stages: { warm: { ...warm, episodes: { file: 'rows.jsonl', count: 9 } } },
    },
  };
  const [broken, unbroken] = [await project(files), await project(files)];
  const steps = async () => (await broken.events()).flatMap(({ step, metrics }) => (metrics?.episodes ? [step] : []));
  const running = broken.tmax('run', 'recipe.yaml');
  await eventually(async () => (await steps()).includes(16)).toBe(true);
  const children = await childrenOf(running.pid);
  running.kill('SIGKILL');
  for (const { pid } of children) await eventually(() => isRunning(pid)).toBe(false);
  const before = (await steps()).length;
  expect(before).toBeLessThan(140);
  // The copy of the rows is needed until the training has ended.
  const freed = async () => JSON.parse((await broken.tmax('gc', '--min-age', '0', '--json')).stdout).freed;
  expect(await freed()).toEqual({});

  const weightsOf = async (folder) => digestFile(join((await folder.run()).stages.warm.dir, 'model.safetensors'));
  const resumed = await weightsOf(broken);
  expect((await freed()).demonstrations.items).toBe(1);
  expect((await steps())[before]).toBeGreaterThan(14);
  expect(resumed).toBe(await weightsOf(unbroken));
  expect(resumed).not.toBe(await digestFile(join(tinyModel().model, 'model.safetensors')));
});
