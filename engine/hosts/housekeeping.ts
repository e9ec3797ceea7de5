import type { Config } from '../runs/results.ts';
import { evictImages } from '../sandbox/docker-eviction.ts';
import { removeLeftovers } from '../sandbox/docker-leftovers.ts';
import type { Store } from '../store/store.ts';
import { connectEngine } from './health.ts';

/** Removes what this store's dead workers left in the host's engine, and images over the budget. Returns those. */
export async function tidyEngine(settings: Config['host'], store: Store): Promise<string[]> {
  const [docker, storeId] = [await connectEngine(settings), await store.id()];
  if (!docker) return [];
  if (storeId) await removeLeftovers(docker, storeId);
  return Number.isFinite(settings.image_budget_gb) ? evictImages(docker, settings.image_budget_gb * 1e9) : [];
}
