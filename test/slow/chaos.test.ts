// `npm run chaos` runs this at full size. Otherwise it deals only the faults that ../chaos.test.ts cannot.
import { test } from 'vitest';
import { ROOT_FAULTS, ROOTLESS_FAULTS, runUnderFaults } from '../support/chaos.ts';

const started = Date.now();
const say = (message) => console.log(`${Math.round((Date.now() - started) / 1000)} s: ${message}`);

const full = process.env.TMAX_CHAOS && JSON.parse(process.env.TMAX_CHAOS);
const settings = full
  ? {
      ...full,
      kinds: [...ROOT_FAULTS, ...ROOTLESS_FAULTS, ...(full.training ? ['learner killed'] : [])],
      attempts: 16,
      say,
    }
  : { faults: 2, kinds: ROOT_FAULTS, attempts: 8 };

test(
  `a run under ${settings.faults} faults ends as an unbroken one does`,
  { timeout: (15 + settings.faults) * 60_000 },
  () => runUnderFaults({ ...settings, heartbeat_s: 8, burst: 12 }),
);
