import { sum } from '../engine/collections.ts';
import { AMOUNTS, type Amounts, type Estimate } from '../engine/estimates/estimate.ts';
import { decimal } from '../engine/format.ts';
import { dollars } from '../engine/report/figures.ts';

export const ESTIMATE_COLUMNS = ['calls', 'tokens in', 'tokens out', 'cost', 'disk'];

/** An amount that is not known counts as `unknown`. */
export const totalOf = (estimates: Amounts[], unknown = Number.NaN) =>
  Object.fromEntries(
    AMOUNTS.map((kind) => [kind, sum(estimates.map((each) => (Number.isNaN(each[kind]) ? unknown : each[kind])))]),
  ) as unknown as Amounts;

function scaled(value: number, units: string[]): string {
  const rounded = Number(value.toPrecision(3));
  const power = Math.min(Math.max(0, Math.floor(Math.log10(rounded) / 3)), units.length - 1);
  return `${decimal(rounded / 1000 ** power)}${units[power]}`;
}

const count = (value: number) => scaled(value, ['', 'k', 'M', 'B', 'T']);
const bytes = (value: number) => scaled(value, [' B', ' kB', ' MB', ' GB', ' TB']);

const FORMATS = { calls: count, prompt_tokens: count, completion_tokens: count, cost_usd: dollars, disk_bytes: bytes };

export const estimateCells = (amounts: Amounts): string[] =>
  AMOUNTS.map((kind) => (Number.isNaN(amounts[kind]) ? '?' : amounts[kind] === 0 ? '-' : FORMATS[kind](amounts[kind])));

/** What the figures rest on, and whether the budget covers them. */
export function estimateNotes(estimates: Map<string, Estimate>, spent_usd: number, budget_usd?: number): string[] {
  const all = [...estimates.values()];
  const where = (holds: (estimate: Estimate) => boolean, note: string) => {
    const names = [...estimates].flatMap(([name, estimate]) => (holds(estimate) ? [name] : []));
    return names.length > 0 ? [`${names.join(', ')}: ${note}`] : [];
  };
  const needed = spent_usd + totalOf(all, 0).cost_usd;
  return [
    ...where(
      ({ basis }) => basis === 'measured',
      'Tokens are estimated from what the same model has used in this store.',
    ),
    ...where(
      ({ basis }) => basis === 'assumed',
      "Tokens are assumed from TMax's figures, and yours may be several times more or less.",
    ),
    ...where(({ disk_bytes }) => Number.isNaN(disk_bytes), 'The number of tasks is known once they are imported.'),
    ...[...new Set(all.flatMap(({ unpriced }) => unpriced))].map((model) => `Give "${model}" a price to see its cost.`),
    ...(budget_usd !== undefined && needed > budget_usd
      ? [
          `With the ${dollars(spent_usd)} spent so far, this comes to ${dollars(needed)}: the run would stop at its budget of ${dollars(budget_usd)}.`,
        ]
      : []),
  ];
}
