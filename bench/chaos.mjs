// A whole recipe on two workers and two engines, under seeded faults. It is the chaos test at full size, and needs root.
import { parseArgs } from 'node:util';
import { execa } from 'execa';

const options = {
  faults: { type: 'string', default: '50' },
  seed: { type: 'string', default: '1' },
  'no-training': { type: 'boolean' },
};
const { values } = parseArgs({ options });
const settings = { faults: Number(values.faults), seed: Number(values.seed), training: !values['no-training'] };
const { exitCode } = await execa('vitest', ['run', '--disableConsoleIntercept', 'test/slow/chaos.test.ts'], {
  env: { TMAX_CHAOS: JSON.stringify(settings) },
  preferLocal: true,
  stdio: 'inherit',
  reject: false,
});
process.exitCode = exitCode;
