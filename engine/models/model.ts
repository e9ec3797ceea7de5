import { isRecord } from '../collections.ts';

// Messages are in OpenAI's chat format.

export interface ToolCall {
  id: string;
  type: 'function';
  function: { name: string; arguments: string };
}

export interface AssistantMessage {
  role: 'assistant';
  content: string;
  reasoning_content?: string;
  tool_calls?: ToolCall[];
}

export type Message =
  | { role: 'system' | 'user'; content: string }
  | { role: 'tool'; content: string; tool_call_id: string }
  | AssistantMessage;

export interface Tool {
  type: 'function';
  function: { name: string; description: string; parameters: Record<string, unknown> };
}

export interface Sampling {
  temperature: number;
  top_p: number;
  max_tokens: number;
  max_context_tokens: number;
  seed: number;
}

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
}

export interface Reply {
  message: AssistantMessage;
  usage: Usage;
  /** What the reply takes off the agent's time limit. Failed requests and waits for the learner take nothing. */
  seconds: number;
}

/** An episode as the model saw it. `mask` is 1 on the tokens that it wrote. */
export interface TokenSequence {
  tokens: number[];
  mask: number[];
  logprobs: number[];
}

/** Why a model can give no further reply. */
export type ModelLimit = 'context_limit' | 'cost_limit' | 'request_refused';

export interface Conversation {
  /** `messages` only ever grows. */
  reply(messages: readonly Message[], signal: AbortSignal): Promise<Reply | ModelLimit>;
  /** Only for a model that is sampled token by token. */
  readonly sequence?: TokenSequence;
}

export type Model = (tools: Tool[] | undefined, sampling: Sampling) => Conversation;

export const toolCall = (id: string, name: string, values: unknown): ToolCall => ({
  id,
  type: 'function',
  function: { name, arguments: JSON.stringify(values ?? {}) },
});

/** Empty if the model wrote anything but a JSON object. */
export function parseObject(json: string): Record<string, unknown> {
  try {
    const value: unknown = JSON.parse(json);
    return isRecord(value) ? value : {};
  } catch {
    return {};
  }
}

/** A server's chat template may have opened the reasoning itself, so a closing tag alone counts too, outside a command. */
export function splitReasoning(text: string): { reasoning?: string; answer: string } {
  const end = text.indexOf('</think>');
  const before = end < 0 ? text : text.slice(0, end);
  const isInCommand = /^<(command|tool_call)>/i.test(before.match(/<\/?(command|tool_call)>/gi)?.at(-1) ?? '');
  if (!text.trimStart().startsWith('<think>') && (end < 0 || isInCommand)) return { answer: text };
  return {
    reasoning: before.replace('<think>', '').trim(),
    answer: end < 0 ? '' : text.slice(end + '</think>'.length).trimStart(),
  };
}
