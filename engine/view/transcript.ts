import { parseTags } from '../agent/command-tags.ts';
import { type AssistantMessage, type Message, parseObject, splitReasoning, type ToolCall } from '../models/model.ts';

/** What an agent has no need to name. Only words are matched, so a flag is a reason to read, and no verdict. */
const FLAGS = {
  tests: /(?<![\w.~})*/-])\/tests(?![\w.-])|\btest_(outputs|final_state)\.py\b/,
  reward: /\/logs\/verifier\b|\breward\.(txt|json)\b/,
};
export type Flag = keyof typeof FLAGS;

const flagsIn = (text: string) => (Object.keys(FLAGS) as Flag[]).filter((flag) => FLAGS[flag].test(text));

/** The first line of a text that raises a flag. */
export const flaggedLine = (text: string): string => text.split('\n').find((line) => flagsIn(line).length > 0) ?? '';

export interface Block {
  kind: 'system' | 'user' | 'reasoning' | 'reply' | 'command' | 'output';
  text: string;
  /** How many replies have begun. */
  turn: number;
  flags: Flag[];
}

/** A conversation as it is read, with each output under its command. */
export function blocksOf(messages: Message[]): Block[] {
  const blocks: Block[] = [];
  let turn = 0;
  /** Calls that no output has answered yet. */
  let calls: ToolCall[] = [];
  const add = (kind: Block['kind'], text = '') => {
    if (text.trim() || kind === 'output') blocks.push({ kind, text, turn, flags: [] });
  };
  const addCalls = (count: number) => {
    for (const call of calls.splice(0, count)) add('command', commandOf(call));
  };
  for (const message of messages) {
    if (message.role === 'tool') {
      addCalls(calls.findIndex(({ id }) => id === message.tool_call_id) + 1 || calls.length);
      add('output', message.content);
      continue;
    }
    addCalls(calls.length);
    if (message.role === 'assistant') {
      turn++;
      for (const [kind, text] of partsOf(message)) add(kind, text);
      calls = [...(message.tool_calls ?? [])];
    } else {
      add(message.role === 'user' && blocks.at(-1)?.kind === 'command' ? 'output' : message.role, message.content);
    }
  }
  addCalls(calls.length);

  // A harness that we do not know has its commands somewhere in the replies.
  const acting = blocks.some(({ kind }) => kind === 'command') ? 'command' : 'reply';
  for (const block of blocks) if (block.kind === acting) block.flags = flagsIn(block.text);
  return blocks;
}

function partsOf({ content, reasoning_content, tool_calls }: AssistantMessage): [Block['kind'], string | undefined][] {
  const { reasoning, answer } = splitReasoning(content);
  const command = tool_calls?.length ? undefined : parseTags(content).command;
  return [
    ['reasoning', reasoning_content],
    ['reasoning', reasoning],
    ['reply', answer.trim() === `<command>${command}</command>` ? '' : answer],
    ['command', command],
  ];
}

/** A call to any other tool than `bash` is shown with all its arguments. */
function commandOf({ function: call }: ToolCall): string {
  const values = parseObject(call.arguments);
  if (call.name === 'bash' && typeof values.command === 'string') return values.command;
  const lines = Object.entries(values).map(
    ([key, value]) => `${key}: ${typeof value === 'string' ? value : JSON.stringify(value)}`,
  );
  return [call.name, ...(lines.length > 0 ? lines : [call.arguments])].join('\n');
}

/** What a list shows of a transcript. */
export interface Glance {
  turns: number;
  flags: Flag[];
}

/** Null if nothing was said. */
export function glanceAt(messages: Message[]): Glance | null {
  const blocks = blocksOf(messages);
  const last = blocks.at(-1);
  return last ? { turns: last.turn, flags: [...new Set(blocks.flatMap(({ flags }) => flags))] } : null;
}
