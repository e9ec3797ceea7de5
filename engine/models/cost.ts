import type { Price } from '../../schemas/models.ts';
import { sum } from '../collections.ts';
import { FatalError } from '../errors.ts';
import type { Model, Usage } from './model.ts';

export const totalUsage = (usages: Usage[]): Usage => ({
  prompt_tokens: sum(usages.map(({ prompt_tokens }) => prompt_tokens)),
  completion_tokens: sum(usages.map(({ completion_tokens }) => completion_tokens)),
});

/** In US dollars. Undefined for a model with no price, which is not the same as a free one. */
export function costOf(usage: Usage, price: Price | undefined): number | undefined {
  if (!price) return undefined;
  return (usage.prompt_tokens * price.input_per_million + usage.completion_tokens * price.output_per_million) / 1e6;
}

export function checkCounted({ prompt_tokens }: Usage, limit = 'max_cost_usd'): void {
  if (prompt_tokens === 0)
    throw new FatalError(`The model server reports no token counts, so ${limit} cannot be kept to.`);
}

/** All conversations with the result share the limit. A reply's cost is known only afterwards, so the last may pass it. */
export function withCostLimit(model: Model, price: Price | undefined, limit_usd: number | undefined): Model {
  if (!price || limit_usd === undefined) return model;
  let spent_usd = 0;
  return (tools, sampling) => {
    const conversation = model(tools, sampling);
    return {
      async reply(messages, signal) {
        if (spent_usd >= limit_usd) return 'cost_limit';
        const reply = await conversation.reply(messages, signal);
        if (typeof reply === 'string') return reply;
        checkCounted(reply.usage);
        spent_usd += costOf(reply.usage, price) ?? 0;
        return reply;
      },
    };
  };
}
