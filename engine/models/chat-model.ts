import type OpenAI from 'openai';
import type { ServedModel } from '../../schemas/models.ts';
import { Api } from './api.ts';
import { apiKey } from './api-key.ts';
import { type AssistantMessage, type Message, type Model, parseObject, toolCall } from './model.ts';

/** A model behind a chat API, which is sent the whole conversation each turn. */
export function chatModel(settings: ServedModel): Model {
  const api = new Api({ ...settings, api_key: apiKey(settings) });
  // OpenAI's reasoning models refuse the old name, and several other servers ignore the new one.
  const limit = new URL(settings.base_url).hostname === 'api.openai.com' ? 'max_completion_tokens' : 'max_tokens';

  return (tools, { temperature, top_p, max_tokens }) => ({
    async reply(messages, signal) {
      const body = {
        model: settings.model,
        messages: messages.map(resendable),
        tools,
        temperature,
        top_p,
        [limit]: max_tokens,
        ...settings.extra_body,
      };
      const answer = await api.call(async (client, signal) => {
        const { choices, usage } = await client.chat.completions.create(body, { signal });
        const choice = choices?.[0];
        // vLLM and gateways report a generation that broke off inside a 200.
        if (!choice?.message || ['error', 'abort'].includes(choice.finish_reason))
          throw new Error('its reply holds no finished message');
        return { message: toAssistantMessage(choice.message, messages.length), usage };
      }, signal);
      if (!answer) return 'context_limit';
      const { prompt_tokens = 0, completion_tokens = 0 } = answer.value.usage ?? {};
      return { message: answer.value.message, usage: { prompt_tokens, completion_tokens }, seconds: answer.seconds };
    },
  });
}

function toAssistantMessage(
  message: OpenAI.ChatCompletionMessage & { reasoning?: string; reasoning_content?: string },
  turn: number,
): AssistantMessage {
  const calls = (message.tool_calls ?? []).filter((call) => 'function' in call);
  return {
    role: 'assistant',
    content: message.content ?? '',
    reasoning_content: message.reasoning_content || message.reasoning || undefined,
    // Other fields of a call stay, because Gemini wants its thought signatures back.
    tool_calls:
      calls.length > 0 ? calls.map((call, index) => ({ ...call, id: call.id || `call_${turn}_${index}` })) : undefined,
  };
}

/** vLLM parses the arguments of earlier calls, and refuses the whole request if one is not JSON. */
function resendable(message: Message): Message {
  if (message.role !== 'assistant' || !message.tool_calls) return message;
  const tool_calls = message.tool_calls.map((call) => {
    const isUsable = Object.keys(parseObject(call.function.arguments)).length > 0;
    return isUsable ? call : { ...call, ...toolCall(call.id, call.function.name, {}) };
  });
  return { ...message, tool_calls };
}
