import type OpenAI from 'openai';
import type { ServedModel } from '../../schemas/models.ts';
import { Api, blamesReplyLimit, type Post, Refusal } from './api.ts';
import { apiKey } from './api-key.ts';
import { meter } from './meter.ts';
import { type AssistantMessage, type Message, type Model, parseObject, toolCall, type Usage } from './model.ts';

/**
 * A server reads earlier reasoning only from the field that it wrote it in: llama.cpp's, vLLM's and Ollama's,
 * OpenRouter's, LiteLLM's for Anthropic's signed blocks, and Gemini's. Some refuse the others.
 */
const REASONING_FIELDS = ['reasoning_content', 'reasoning', 'reasoning_details', 'thinking_blocks', 'extra_content'];

/** A model behind a chat API, which is sent the whole conversation each turn. */
export function chatModel(settings: ServedModel): Model {
  const api = new Api({ ...settings, api_key: apiKey(settings) });
  // OpenAI's reasoning models refuse the old name, and several other servers ignore the new one.
  const limit = new URL(settings.base_url).hostname === 'api.openai.com' ? 'max_completion_tokens' : 'max_tokens';

  return (tools, { temperature, top_p, max_tokens }) => {
    /** By the place of the reply in the conversation. */
    const reasoning = new Map<number, object>();
    // Once less room is left than the limit, the end of the context is the limit. `extra_body` can insist on one.
    let isLimited = true;
    const request = async (post: Post, messages: readonly Message[]) => {
      const send = () => {
        const body = {
          model: settings.model,
          messages: messages.map((message, place) => ({ ...resendable(message), ...reasoning.get(place) })),
          tools,
          temperature,
          top_p,
          [limit]: isLimited ? max_tokens : undefined,
          ...settings.extra_body,
        };
        return post<OpenAI.ChatCompletion>('/chat/completions', body);
      };
      const { choices, usage } = await send().catch((error) => {
        if (!isLimited || settings.extra_body?.[limit] || !blamesReplyLimit(error)) throw error;
        isLimited = false;
        return send();
      });
      const choice = choices?.[0];
      // vLLM and gateways report a generation that broke off inside a 200.
      if (!choice?.message || ['error', 'abort'].includes(choice.finish_reason))
        throw new Error('its reply holds no finished message');
      return {
        sent: choice.message,
        message: toAssistantMessage(choice.message, messages.length),
        usage: toUsage(usage),
      };
    };

    return {
      async reply(messages, signal) {
        const answer = await api
          .call((post) => request(post, messages), signal)
          .catch((error) => {
            // After the first turn the model's own output may be the cause, and that must not earn it a new attempt.
            if (error instanceof Refusal && reasoning.size > 0) return 'request_refused' as const;
            throw error;
          });
        if (answer === 'request_refused') return answer;
        if (!answer) return 'context_limit';
        const { sent, message, usage } = answer.value;
        if (settings.price) await meter.getStore()?.(usage, settings.price);
        const fields = Object.entries(sent).filter(([field, value]) => value && REASONING_FIELDS.includes(field));
        reasoning.set(messages.length, Object.fromEntries(fields));
        return { message, usage, seconds: answer.seconds };
      },
    };
  };
}

/** Gemini bills its reasoning as output, but counts it only in the total. */
function toUsage(usage: OpenAI.CompletionUsage | undefined): Usage {
  const prompt_tokens = usage?.prompt_tokens ?? 0;
  const completion_tokens = Math.max(usage?.completion_tokens ?? 0, (usage?.total_tokens ?? 0) - prompt_tokens);
  return { prompt_tokens, completion_tokens };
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
  if (message.role !== 'assistant') return message;
  const tool_calls = message.tool_calls?.map((call) => {
    const isUsable = Object.keys(parseObject(call.function.arguments)).length > 0;
    return isUsable ? call : { ...call, ...toolCall(call.id, call.function.name, {}) };
  });
  return { role: 'assistant', content: message.content, tool_calls };
}
