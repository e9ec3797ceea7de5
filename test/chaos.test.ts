// The short version of `npm run chaos`: the faults that need no root and no learner, once each.
import { test } from 'vitest';
import { ROOTLESS_FAULTS, runUnderFaults } from './support/chaos.ts';

test('a run ends as an unbroken one does after a killed worker and server, a frozen worker and bad replies', () =>
  runUnderFaults({ kinds: ROOTLESS_FAULTS, faults: ROOTLESS_FAULTS.length, attempts: 8, heartbeat_s: 4, burst: 2 }));
