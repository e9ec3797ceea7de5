import type OpenAI from 'openai';
import { seedOf } from '../random.ts';
import type { Api } from './api.ts';
import type { ChatFormat } from './chat-format.ts';
import type { Model } from './model.ts';
import { TokenTranscript } from './token-transcript.ts';

export const SERVED_NAME = 'policy';

/** A model sampled through vLLM's token-in, token-out API, so that training sees exactly what was sampled. */
export function tokenModel(api: Api, format: ChatFormat): Model {
  return (tools, { temperature, top_p, max_tokens, max_context_tokens, seed }) => {
    const transcript = new TokenTranscript(format, tools);
    return {
      sequence: transcript.sequence,
      async reply(messages, signal) {
        const unseen = transcript.unseen(messages);
        const prompt = transcript.sequence.tokens.concat(unseen);
        const room = Math.min(max_context_tokens, format.contextTokens) - prompt.length;
        if (room <= 0) return 'context_limit';
        const body = {
          model: SERVED_NAME,
          prompt,
          max_tokens: Math.min(max_tokens, room),
          temperature,
          top_p,
          seed: seedOf(seed, messages.length),
          logprobs: 1,
          stop_token_ids: format.stopTokens,
          // vLLM would also stop at the tokenizer's end token, which the learner and the format may not.
          ignore_eos: true,
          return_token_ids: true,
        };
        const answer = await api.call(async (post) => {
          const { choices } = await post<OpenAI.Completion>('/completions', body);
          const { token_ids, logprobs, finish_reason } = choices[0] as OpenAI.CompletionChoice & {
            token_ids?: number[];
          };
          // vLLM answers 200 with what it had so far when it aborts a request.
          if (!['stop', 'length'].includes(finish_reason)) throw new Error(`its reply ended with "${finish_reason}"`);
          if (!token_ids?.length || logprobs?.token_logprobs?.length !== token_ids.length) {
            throw new Error('its reply lacks token ids or their logprobs');
          }
          return { tokens: token_ids, logprobs: logprobs.token_logprobs };
        }, signal);
        if (!answer) return 'context_limit';

        const { tokens, logprobs } = answer.value;
        transcript.addTurn(messages, unseen, tokens, logprobs);
        return {
          message: format.parse(tokens, tools, messages.length),
          usage: { prompt_tokens: prompt.length, completion_tokens: tokens.length },
          seconds: 0,
        };
      },
    };
  };
}
