import type { Price } from '../../schemas/models.ts';
import type { Usage } from './model.ts';

/** In US dollars. Undefined for a model with no price, which is not the same as a free one. */
export function costOf(usage: Usage, price: Price | undefined): number | undefined {
  if (!price) return undefined;
  return (usage.prompt_tokens * price.input_per_million + usage.completion_tokens * price.output_per_million) / 1e6;
}
