import type { Lost } from '../agent/outcome.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { Outage } from '../errors.ts';
import { describeLosses, type Work, type WorkContext } from '../stages/stage.ts';
import type { Ref, Store } from '../store/store.ts';
import { taskSet } from '../tasks/library.ts';

/** A place in a corpus. Its item exists once it has a sound task. */
export interface Slot {
  ref: Ref;
  name: string;
}

export const slotName = (prefix: string, index: number): string => `${prefix}-${String(index).padStart(6, '0')}`;

/** `fill` gives the slot's item. An `Outage` leaves the slot empty, for a later run. */
export function slotWork<S extends Slot>(
  slots: S[],
  store: Store,
  fill: (slot: S, work: WorkContext) => Promise<{ digest: string }>,
): Work {
  return {
    resource: 'containers',
    unit: 'tasks',
    items: slots.map(({ ref }) => ref),
    async perform(indexes, work) {
      for (const slot of indexes.map((index) => slots[index] as S)) {
        try {
          await store.commitJson(slot.ref, await fill(slot, work));
          work.emit({ event: 'item', task: slot.name, item: slot.ref });
        } catch (error) {
          if (!(error instanceof Outage)) throw error;
          await work.recordLost(slot.ref, { kind: 'lost', cause: error.source, detail: error.message });
        }
      }
    },
  };
}

export async function gatherSlots<S extends Slot, Item extends { digest: string }>(
  slots: S[],
  store: Store,
  lost: (item: Ref) => Promise<Lost>,
) {
  const items = await mapLimit(slots, FILES_AT_ONCE, ({ ref }) => store.find<Item>(ref));
  const filled = slots.flatMap((slot, index) => (items[index] ? [{ ...slot, ...(items[index] as Item) }] : []));
  const missing = slots.filter((_, index) => !items[index]);
  const losses = await mapLimit(missing, FILES_AT_ONCE, async ({ ref, name }) => ({
    task: name,
    outcome: await lost(ref),
  }));
  const set = taskSet(filled.map(({ name, digest }) => ({ name, digest })));
  const result = { ...set, metrics: { ...set.metrics, lost: missing.length }, losses: describeLosses(losses) };
  return { filled, missing, result };
}
