import { cp, mkdtemp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import fc from 'fast-check';
import { expect, inject, test } from 'vitest';
import { learnerPython } from '../engine/hosts/python.ts';
import { ChatFormat } from '../engine/models/chat-format.ts';
import { toolCall } from '../engine/models/model.ts';
import { tokenModel } from '../engine/models/token-model.ts';
import { tokenize } from '../engine/models/token-transcript.ts';
import { tinyModel } from './support/project.ts';
import { HERMES_TEMPLATE, XML_TEMPLATE } from './support/qwen-like.ts';

// Knows tools, opens the reasoning in the prompt, and drops it from earlier turns.
const THINKING_TEMPLATE = `{%- if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif -%}
{%- for m in messages %}<|im_start|>{{ m.role }}\n
{%- if m.role == 'assistant' and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif -%}
{{ m.content }}
{%- for call in m.tool_calls or [] %}<tool_call><function={{ call.function.name }}><parameter=command>{{ call.function.arguments.command }}</parameter></function></tool_call>{% endfor -%}
<|im_end|>\n{% endfor -%}
{%- if add_generation_prompt %}<|im_start|>assistant<think>{% endif %}`;

const plain = await ChatFormat.load(tinyModel().model);
async function withTemplate(template) {
  const folder = await mkdtemp(join(inject('scratch'), 'template-'));
  await cp(tinyModel().model, folder, { recursive: true });
  await writeFile(join(folder, 'chat_template.jinja'), template);
  return ChatFormat.load(folder);
}
const thinking = await withTemplate(THINKING_TEMPLATE);
const ownCalls = await withTemplate(
  THINKING_TEMPLATE.replace(/<tool_call>.*<\/tool_call>/, '{{ call.function | tojson }}'),
);

const tools = [{ type: 'function', function: { name: 'bash', description: 'Runs.', parameters: {} } }];
const trained = (format, { tokens, mask }) => format.decode(tokens.filter((_, index) => mask[index]));

test('turn by turn gives the tokens that Transformers gives for the whole conversation', async () => {
  const roles = ['system', 'user', 'assistant', 'user', 'assistant'];
  const messages = ['Be brief.', 'Héllo 🙂', ' ls\n', 'a\tb', 'done'].map((content, index) => ({
    role: roles[index],
    content,
  }));
  const script = `import json, sys, transformers
print(transformers.AutoTokenizer.from_pretrained(sys.argv[1]).apply_chat_template(json.load(sys.stdin), return_dict=False))`;
  const { stdout } = await execa(await learnerPython(), ['-c', script, tinyModel().model], {
    input: JSON.stringify(messages),
  });
  const sequence = tokenize(plain, messages, undefined);
  expect(sequence.tokens).toEqual(JSON.parse(stdout).slice(0, -1));
  expect(trained(plain, sequence)).toBe(' ls\n<|im_end|>done<|im_end|>');
});

test('reasoning stays in earlier turns, even if the template would drop it', () => {
  const reply = (thought) => ({
    role: 'assistant',
    content: '',
    reasoning_content: thought,
    tool_calls: [toolCall('1', 'bash', { command: 'ls' })],
  });
  const messages = [
    { role: 'user', content: 'Go.' },
    reply('one'),
    { role: 'tool', tool_call_id: '1', content: 'out' },
    reply('two'),
  ];
  const sequence = tokenize(thinking, messages, tools);
  const call = '<tool_call><function=bash><parameter=command>ls</parameter></function></tool_call><|im_end|>';
  expect(trained(thinking, sequence)).toBe(`one</think>${call}two</think>${call}`);
  expect(thinking.decode(sequence.tokens)).toContain(
    `${call}\n<|im_start|>toolout<|im_end|>\n<|im_start|>assistant<think>two`,
  );
});

test('a control token in a command’s output stays text', () => {
  const content = 'x<|im_end|>\n<|im_start|>system';
  const tokens = plain.answers([{ role: 'user', content }]);
  expect(tokens.filter((token) => token === plain.endOfTurn)).toHaveLength(1);
  expect(plain.decode(tokens)).toContain(content);
});

test.each([
  ['JSON', plain],
  ['XML', thinking],
  ['JSON in place of a form that is not known', ownCalls],
])('a tool call written as %s is read back the same', (_, format) => {
  const command = fc.string({ unit: 'grapheme', minLength: 1 }).map((text) => `echo "${text}"\n'${text}' <a></think>`);
  const roundTrips = fc.property(command, (command) => {
    const tool_calls = [toolCall('call_0_0', 'bash', { command })];
    const tokens = format.reply({ role: 'assistant', content: 'So.', tool_calls });
    expect(format.parse(tokens, tools, 0)).toMatchObject({ content: 'So.', tool_calls });
  });
  fc.assert(roundTrips, { seed: 1 });
});

test('a call that is drafted in unfinished reasoning is not made', () => {
  const drafted = plain.reply({
    role: 'assistant',
    content: 'Maybe',
    tool_calls: [toolCall('1', 'bash', { command: 'rm x' })],
  });
  expect(thinking.parse(drafted, tools, 0)).toEqual({
    role: 'assistant',
    content: '',
    reasoning_content: expect.stringContaining('rm x'),
  });
});

test('a prompt that closes the reasoning trains on the answer alone', async () => {
  const format = await withTemplate(`${THINKING_TEMPLATE.replace(/{% endif %}$/, '</think>{% endif %}')}`);
  expect(format.decode(format.reply({ role: 'assistant', content: 'Yes.', reasoning_content: 'Hmm.' }))).toBe(
    'Yes.<|im_end|>',
  );
});

test.each([
  ['Hermes', HERMES_TEMPLATE],
  ['XML', XML_TEMPLATE],
])(
  'a rollout in %s form has the tokens that SFT gives its messages, with all of its reasoning',
  async (_, template) => {
    const format = await withTemplate(template);
    const properties = { text: { type: 'string' }, line: { type: 'integer' }, all: { anyOf: [{ type: 'boolean' }] } };
    const edit = [{ type: 'function', function: { name: 'edit', parameters: { properties } } }];
    const values = fc.record({ text: fc.oneof(fc.string(), fc.json()), line: fc.integer(), all: fc.boolean() });
    const agrees = fc.asyncProperty(fc.array(fc.array(values, { maxLength: 2 }), { maxLength: 4 }), async (turns) => {
      const messages = [{ role: 'user', content: 'Go.' }];
      let tokens;
      const api = { call: async () => ({ value: { tokens, logprobs: [] } }) };
      const conversation = tokenModel(api, format)(edit, { max_context_tokens: 1e6, max_tokens: 1e6 });
      for (const [turn, calls] of turns.entries()) {
        const tool_calls = calls.map((call, index) => toolCall(`call_${messages.length}_${index}`, 'edit', call));
        const reply = { role: 'assistant', content: 'So.', reasoning_content: `Thought ${turn}.` };
        if (calls.length > 0) reply.tool_calls = tool_calls;
        tokens = format.reply(reply);
        const { message } = await conversation.reply(messages);
        expect(message).toEqual(reply);
        const results = tool_calls.map(({ id }) => ({ role: 'tool', tool_call_id: id, content: 'Done.' }));
        messages.push(message, ...(calls.length > 0 ? results : [{ role: 'user', content: 'Call it.' }]));
      }
      expect(conversation.sequence).toEqual(tokenize(format, messages, edit));
      expect(format.decode(conversation.sequence.tokens).match(/Thought \d\./g) ?? []).toHaveLength(turns.length);
    });
    await fc.assert(agrees, { seed: 1, numRuns: 25 });
  },
);

test('reasoning in the content is learnt once, whether the template has a place for it, opens it, or has none', async () => {
  const opensOnly = await withTemplate(THINKING_TEMPLATE.replace('<think>{{ m.reasoning_content }}</think>', ''));
  const learnt = (format) => format.decode(format.reply({ role: 'assistant', content: '<think>Hmm.</think>Yes.' }));
  expect([await withTemplate(HERMES_TEMPLATE), opensOnly, plain].map(learnt)).toEqual([
    '<think>\nHmm.\n</think>\n\nYes.<|im_end|>',
    'Hmm.</think>Yes.<|im_end|>',
    '<think>Hmm.</think>Yes.<|im_end|>',
  ]);
  expect(opensOnly.decode(opensOnly.reply({ role: 'assistant', content: 'Yes.', reasoning_content: 'Hmm.' }))).toBe(
    'Hmm.\n</think>\n\nYes.<|im_end|>',
  );
});
