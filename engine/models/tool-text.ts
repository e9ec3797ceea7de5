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
export function parseReply(text: string, hasTools: boolean, turn: number): AssistantMessage {
  const { reasoning, answer } = splitReasoning(text);
  const bodies = hasTools ? [...answer.matchAll(TOOL_CALL)].map(([, body = '']) => body) : [];
  const tool_calls = bodies.flatMap((body, index) => parseCall(body, `call_${turn}_${index}`) ?? []);
  const message = { role: 'assistant', content: answer, reasoning_content: reasoning } as const;
  return tool_calls.length > 0 ? { ...message, content: answer.replace(TOOL_CALL, '').trim(), tool_calls } : message;
}

function parseCall(body: string, id: string): ToolCall | undefined {
  const xmlName = /^\s*<function=([^>]+)>/.exec(body)?.[1];
  if (xmlName) {
    const parameters = [...body.matchAll(/<parameter=([^>]+)>\n?(.*?)\n?<\/parameter>/gs)];
    return toolCall(id, xmlName, Object.fromEntries(parameters.map(([, name, value]) => [name, value])));
  }
  const { name, arguments: values } = parseObject(body);
  return typeof name === 'string' ? toolCall(id, name, values) : undefined;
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
