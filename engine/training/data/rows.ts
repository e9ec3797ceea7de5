import { isRecord, lookup } from '../../collections.ts';
import { UsageError } from '../../errors.ts';
import type { Message, Tool, ToolCall } from '../../models/model.ts';
import type { Demonstrated } from '../../models/token-transcript.ts';

/** One conversation to learn from. */
export interface Demonstration {
  messages: Demonstrated[];
  tools?: Tool[];
}

/** What the filters ask of an episode. A file need not have the optional ones. */
export interface Facts {
  /** The replies that carry loss. */
  turns: number;
  reward?: number;
  stop?: string;
  task?: string;
}

export const COLUMNS = ['messages', 'conversations', 'tools', 'functions', 'reward', 'stop', 'task', 'task_id'];

const ROLES: Record<string, Message['role']> = {
  system: 'system',
  developer: 'system',
  user: 'user',
  human: 'user',
  assistant: 'assistant',
  gpt: 'assistant',
  tool: 'tool',
  function: 'tool',
};

type Fields = Record<string, unknown>;

/** Reads a row in the form of OpenAI, of Transformers' chat templates, or of ShareGPT. */
export function readRow(written: unknown): [Demonstration, Facts] {
  const row = fieldsOf(written, 'a row');
  const listed = row.messages ?? row.conversations;
  if (listed == null) throw new UsageError('has no "messages"');
  const messages = readMessages(listOf(listed, 'messages'));
  const tools = listOf(row.tools ?? row.functions, 'tools').map(readTool);
  const { stop } = row;
  const reward = decoded(row.reward);
  const task = row.task ?? row.task_id;
  const facts = {
    turns: messages.filter(({ role, weight }) => role === 'assistant' && weight !== 0).length,
    reward: ['number', 'bigint', 'boolean'].includes(typeof reward) ? Number(reward) || 0 : undefined,
    stop: typeof stop === 'string' ? stop : undefined,
    task: task == null || typeof task === 'object' ? undefined : String(task),
  };
  return [{ messages, tools: tools.length > 0 ? tools : undefined }, facts];
}

function readMessages(written: unknown[]): Demonstration['messages'] {
  let unanswered: ToolCall[] = [];
  return written.map((value, index) => {
    const place = `messages[${index}]`;
    const message = fieldsOf(value, place);
    const name = String(message.role ?? message.from ?? '');
    const role = lookup(ROLES, name.trim().toLowerCase());
    if (!role)
      throw new UsageError(
        `${place} has ${name ? `the role "${name}"` : 'no role'}; accepted: ${Object.keys(ROLES).join(', ')}`,
      );
    const content = textOf(message.content ?? message.value, place);
    if (role === 'system' || role === 'user') return { role, content };
    if (index === 0) throw new UsageError(`${place} must be a system or user message`);
    if (role === 'tool') {
      const call = unanswered.shift();
      return { role, content, tool_call_id: String(message.tool_call_id || call?.id || `call_${index}`) };
    }
    const calls = listOf(
      message.tool_calls ?? (message.function_call && [message.function_call]),
      `${place}.tool_calls`,
    );
    const tool_calls = calls.map((call, at) => readCall(call, `call_${index}_${at}`, `${place}.tool_calls[${at}]`));
    unanswered = [...tool_calls];
    return {
      role,
      content,
      reasoning_content: textOf(message.reasoning_content || message.reasoning || message.thinking, place) || undefined,
      tool_calls: tool_calls.length > 0 ? tool_calls : undefined,
      weight: message.weight != null && Number(message.weight) === 0 ? 0 : undefined,
    };
  });
}

function textOf(content: unknown, place: string): string {
  if (content == null || typeof content === 'string') return content ?? '';
  const parts = Array.isArray(content) ? content.map((part) => (isRecord(part) ? part.text : part)) : [content];
  if (parts.every((part) => typeof part === 'string')) return parts.join('');
  throw new UsageError(`${place} holds something other than text`);
}

function readCall(written: unknown, fallbackId: string, place: string): ToolCall {
  const call = fieldsOf(written, place);
  const { name, arguments: values } = fieldsOf(call.function ?? call, place);
  if (typeof name !== 'string') throw new UsageError(`${place} has no name`);
  const text = typeof values === 'string' ? values : JSON.stringify(withoutPadding(values ?? {}));
  return { id: String(call.id || fallbackId), type: 'function', function: { name, arguments: text } };
}

function readTool(written: unknown, index: number): Tool {
  const tool = fieldsOf(withoutPadding(written), `tools[${index}]`);
  const schema = fieldsOf(tool.function ?? tool, `tools[${index}]`);
  if (typeof schema.name !== 'string') throw new UsageError(`tools[${index}] has no name`);
  const { parameters } = schema;
  const parsed = typeof parameters === 'string' && { parameters: fieldsOf(parameters, `tools[${index}].parameters`) };
  return { type: 'function', function: { ...schema, ...parsed } as Tool['function'] };
}

/** Arrow gives each map in a column the keys of all the others, as nulls, and they would reach the prompt. */
function withoutPadding(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutPadding);
  if (!isRecord(value)) return typeof value === 'bigint' ? Number(value) : value;
  const entries = Object.entries(value).filter(([, inner]) => inner != null);
  return Object.fromEntries(entries.map(([key, inner]) => [key, withoutPadding(inner)]));
}

/** Columns whose shape or type varies are often saved as JSON text. */
function decoded(value: unknown): unknown {
  try {
    return typeof value === 'string' ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

function fieldsOf(written: unknown, place: string): Fields {
  const value = decoded(written);
  if (isRecord(value)) return value;
  throw new UsageError(`${place} must be a map, or one as JSON text`);
}

function listOf(written: unknown, place: string): unknown[] {
  const value = decoded(written) || [];
  if (Array.isArray(value)) return value;
  throw new UsageError(`${place} must be a list, or one as JSON text`);
}
