import type { Price } from '../../schemas/models.ts';
import { costOf, totalUsage } from '../models/cost.ts';
import { FLAWS } from './gates.ts';
import type { StepName, WritingRecord } from './writing.ts';

/** How many attempts got through each step, why the rest did not, and what it cost, failures included. */
export function funnel(
  attempts: WritingRecord[],
  steps: StepName[],
  kept: number,
  price?: Price,
): Record<string, number> {
  const replies = attempts.flatMap((attempt) => attempt.replies);
  const byFlaw = (prefix: string, flaws: (string | undefined)[]) =>
    Object.keys(FLAWS)
      .map((flaw) => [`${prefix}_${flaw}`, flaws.filter((other) => other === flaw).length])
      .filter(([, count]) => count);
  const repaired = attempts.flatMap(({ replies, passed }) => replies.filter(({ step }) => passed.includes(step)));
  const usage = totalUsage(replies.map(({ usage }) => usage));
  const cost_usd = costOf(usage, price);
  return Object.fromEntries([
    ['attempts', attempts.length],
    ...steps.map((step) => [`passed_${step}`, attempts.filter(({ passed }) => passed.includes(step)).length]),
    ...byFlaw(
      'dropped',
      attempts.map(({ dropped }) => dropped),
    ),
    ...byFlaw(
      'repaired',
      repaired.map(({ flaw }) => flaw),
    ),
    ['replies', replies.length],
    ...Object.entries({
      ...usage,
      tokens_per_task: kept > 0 ? Math.round((usage.prompt_tokens + usage.completion_tokens) / kept) : undefined,
      cost_usd,
      cost_per_task_usd: kept > 0 && cost_usd !== undefined ? cost_usd / kept : undefined,
    }).filter(([, value]) => value !== undefined),
  ]);
}
