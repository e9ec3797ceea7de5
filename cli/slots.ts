import { EventEmitter, once } from 'node:events';
import type { ActivitySlotInfo, CustomSlotSupplier, WorkerTuner } from '@temporalio/worker';
import type { HostHealth } from '../engine/hosts/health.ts';

/** A worker asks Temporal for work only with a slot in hand, and gets none while its host has a fault. */
export function healthySlots(count: number, health: HostHealth): WorkerTuner {
  const changes = new EventEmitter().setMaxListeners(0);
  health.on('change', () => changes.emit('change'));
  let free = count;
  const tryReserveSlot = () => (health.fault || free === 0 ? null : { left: --free });
  const activityTaskSlotSupplier: CustomSlotSupplier<ActivitySlotInfo> = {
    type: 'custom',
    tryReserveSlot,
    async reserveSlot(_, signal) {
      for (;;) {
        const permit = tryReserveSlot();
        if (permit) return permit;
        // The SDK logs any other error than the signal's own.
        await once(changes, 'change', { signal }).catch(() => signal.throwIfAborted());
      }
    },
    markSlotUsed() {},
    releaseSlot() {
      free++;
      changes.emit('change');
    },
  };
  const unused = { type: 'fixed-size', numSlots: 2 } as const;
  return {
    activityTaskSlotSupplier,
    workflowTaskSlotSupplier: unused,
    localActivityTaskSlotSupplier: unused,
    nexusTaskSlotSupplier: unused,
  };
}
