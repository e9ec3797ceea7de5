import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { FatalError } from '../errors.ts';
import { writeJsonLines } from '../json-lines.ts';
import { type Message, parseObject } from '../models/model.ts';
import type { Demonstration } from '../training/data/rows.ts';

/** A teacher's few malformed calls may go. More would make it another dataset. */
const MAX_SHARE_LEFT_OUT = 0.05;

/**
 * Writes a row for each conversation, in the form that chat templates read. The trainer loads them into
 * a table, where every tool call has the same arguments; so a conversation with other ones is left out.
 */
export async function writeConversationDataset(conversations: AsyncIterable<Demonstration>, folder: string) {
  let parameters: string[] | undefined;
  let uneven = 0;

  async function* rows() {
    for await (const { messages, tools } of conversations) {
      const prepared = messages.map(forTable);
      const calls = prepared.flatMap(({ tool_calls = [] }) => tool_calls.map((call) => call.function.arguments));
      const names = parameters ?? Object.keys(calls[0] ?? {});
      const fits = (values: Record<string, unknown>) =>
        names.length > 0 &&
        Object.keys(values).length === names.length &&
        names.every((name) => typeof values[name] === 'string');
      if (!calls.every(fits)) {
        uneven++;
        continue;
      }
      if (calls.length > 0) parameters = names;
      yield { messages: prepared, tools: tools ? JSON.stringify(tools) : '' };
    }
  }

  const episodes = await writeJsonLines(join(folder, 'train.jsonl'), rows());
  if (episodes === 0 || uneven > MAX_SHARE_LEFT_OUT * (episodes + uneven)) {
    throw new FatalError(
      `open_instruct can train on ${episodes} of ${episodes + uneven} episodes: all tool calls must have the same ` +
        `arguments (${parameters?.join(', ') ?? 'at least one'}), as text. The built-in trainer has no such limit.`,
    );
  }
  await writeFile(join(folder, 'README.md'), card(parameters ?? ['command']));
  const left_out: Record<string, number> = uneven > 0 ? { 'tool calls with other arguments': uneven } : {};
  return { episodes, left_out };
}

function forTable(message: Message) {
  const { role, content } = message;
  if (role !== 'assistant') return { role, content };
  const tool_calls = message.tool_calls?.map(({ type, function: call }) => ({
    type,
    function: { name: call.name, arguments: parseObject(call.arguments) },
  }));
  return { role, content, reasoning_content: message.reasoning_content, tool_calls };
}

/** Declares the columns. Otherwise they are guessed from the first rows, and a later row with more fails the load. */
function card(parameters: string[]): string {
  const texts = (...names: string[]) => names.map((name) => ({ name, dtype: 'string' }));
  const called = [...texts('name'), { name: 'arguments', struct: texts(...parameters) }];
  const call = [...texts('type'), { name: 'function', struct: called }];
  const message = [...texts('role', 'content', 'reasoning_content'), { name: 'tool_calls', list: call }];
  return `---\n${stringify({ dataset_info: { features: [{ name: 'messages', list: message }, ...texts('tools')] } })}---\n`;
}
