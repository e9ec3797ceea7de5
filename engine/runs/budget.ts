import { BudgetSpent } from '../errors.ts';
import type { Experiment } from '../recipe/load.ts';
import { Ledger } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';

/** What the runs of one name have paid for replies, on all workers, whether or not their episodes were kept. */
export const spending = (store: Store, name: string): Ledger => new Ledger(store.path('runs', name, 'spending'));

/** Stages that cost nothing go on. */
export async function checkBudget({ budget_usd, stages }: Experiment, stage: string, ledger: Ledger): Promise<void> {
  const models = stages.find(({ name }) => name === stage)?.models ?? [];
  if (budget_usd === undefined || !models.some((model) => model.provider === 'openai' && model.price)) return;
  const spent_usd = await ledger.total();
  if (spent_usd < budget_usd) return;
  const shown = Number(spent_usd.toPrecision(6));
  throw new BudgetSpent(`$${shown} is spent, of a budget of $${budget_usd}. Raise budget_usd to go on.`);
}
