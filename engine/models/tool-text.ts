import { isRecord, lookup } from '../collections.ts';
import {
  type AssistantMessage,
  type Message,
  parseObject,
  splitReasoning,
  type Tool,
  type ToolCall,
  toolCall,
} from './model.ts';

const TOOL_CALL = /<tool_call>(.*?)<\/tool_call>/gs;

/** Reads sampled text. Tool calls are JSON, as Qwen3 writes them, or XML, as Qwen3.5 does. */
export function parseReply(text: string, tools: Tool[] | undefined, turn: number): AssistantMessage {
  const { reasoning, answer } = splitReasoning(text);
  const bodies = tools ? [...answer.matchAll(TOOL_CALL)].map(([, body = '']) => body) : [];
  const tool_calls = bodies.flatMap((body, index) => parseCall(body, `call_${turn}_${index}`, tools) ?? []);
  const message = { role: 'assistant', content: answer, reasoning_content: reasoning } as const;
  return tool_calls.length > 0 ? { ...message, content: answer.replace(TOOL_CALL, '').trim(), tool_calls } : message;
}

function parseCall(body: string, id: string, tools: Tool[] = []): ToolCall | undefined {
  const xmlName = /^\s*<function=([^>]+)>/.exec(body)?.[1];
  if (xmlName) {
    const parameters = [...body.matchAll(/<parameter=([^>]+)>\n?(.*?)\n?<\/parameter>/gs)];
    const schemas = tools.find((tool) => tool.function.name === xmlName)?.function.parameters?.properties;
    const values = parameters.map(([, name = '', text = '']) => [
      name,
      typed(text, isRecord(schemas) && schemas[name]),
    ]);
    return toolCall(id, xmlName, Object.fromEntries(values));
  }
  const { name, arguments: values } = parseObject(body);
  if (typeof name !== 'string') return undefined;
  return toolCall(id, name, typeof values === 'string' ? parseObject(values) : values);
}

const PYTHON_WORDS: Record<string, string> = { True: 'true', False: 'false', None: 'null' };

/** XML has no types, so the tool's schema says which values are not text. Templates write some in Python's words. */
function typed(text: string, schema: unknown): unknown {
  const forms = isRecord(schema) ? [schema.anyOf ?? schema].flat() : [];
  const types = forms.flatMap((form) => (isRecord(form) ? (form.type ?? []) : []));
  if (types.length === 0 || types.includes('string')) return text;
  try {
    return JSON.parse(lookup(PYTHON_WORDS, text.trim()) ?? text);
  } catch {
    return text;
  }
}

/** For a chat template that knows no tools: the same conversation, with the tools spelled out in plain messages. */
export function spellOutTools(messages: readonly Message[], tools: Tool[] | undefined): Message[] {
  const plain: Message[] = [];
  for (const message of messages) {
    const previous = plain.at(-1);
    if (message.role === 'tool') {
      const content = `<tool_response>\n${message.content}\n</tool_response>`;
      if (previous?.role === 'user') previous.content += `\n${content}`;
      else plain.push({ role: 'user', content });
    } else if (message.role === 'assistant') {
      const calls = (message.tool_calls ?? []).map(({ function: { name, arguments: values } }) => {
        return `<tool_call>${JSON.stringify({ name, arguments: parseObject(values) })}</tool_call>`;
      });
      plain.push({
        ...message,
        content: [message.content, ...calls].filter(Boolean).join('\n'),
        tool_calls: undefined,
      });
    } else {
      plain.push({ ...message });
    }
  }
  if (tools && plain[0]) {
    const list = tools.map((tool) => JSON.stringify(tool.function)).join('\n');
    plain[0].content += `\n\nTools, called as <tool_call>{"name":…,"arguments":{…}}</tool_call>:\n${list}`;
  }
  return plain;
}
