import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { beforeAll, test } from 'vitest';
import { range } from '../../engine/collections.ts';
import { shellCommand } from '../../engine/launchers/scripts.ts';
import { noisyTraining } from '../support/noisy-training.ts';
import { MAIN, project } from '../support/project.ts';
import { startSlurm } from '../support/slurm.ts';
import { jsonLines } from '../support/tiny-training.ts';

const TIMEOUT_MS = 600_000;
const WAITING = { timeout: TIMEOUT_MS, interval: 1000 };
const RUN = [process.execPath, MAIN, 'run', 'recipe.yaml', '--json'];

/** Leaves a test time to interrupt, however quick the steps are. */
const SLOW_AT_THIRD_STEP = `let episodes = 0;
  export default async () => {
    if (++episodes === 5) await new Promise((resolve) => setTimeout(resolve, 15_000));
    return Math.random();
  };`;

let slurm;
beforeAll(async () => {
  slurm = await startSlurm();
  return slurm.stop;
});

async function onCluster(files) {
  const folder = await project(files);
  const options = { cwd: folder.root, env: { ...folder.env, ...slurm.env }, reject: false };
  return {
    ...folder,
    start: (...command) => execa(slurm.enter[0], [...slurm.enter.slice(1), ...command], options),
    states: async () => (await slurm.jobs()).filter(({ cwd }) => cwd === folder.root).map(({ state }) => state),
    /** The step that each start of the learner went on from, and the last that it finished. */
    async stretches() {
      const stretches = [];
      for (const { event, step, metrics } of await folder.events()) {
        if (event !== 'step') continue;
        if (Object.keys(metrics).length === 0) stretches.push({ from: step, to: step });
        else stretches.at(-1).to = step;
      }
      return stretches;
    },
  };
}

const stepsOf = async (result) =>
  (await jsonLines(JSON.parse(result).stages.policy.dir, 'metrics.jsonl')).map(({ step }) => step);

/** Slurm looks at time limits twice a minute, so most of this is waiting. */
test.concurrent('tmax run inside an allocation crosses two time limits unattended', { timeout: TIMEOUT_MS }, async ({
  expect,
}) => {
  // After the first step of each, steps are too slow for two allocations to hold them all. Then they speed up.
  const reward = `let episodes = 0;
    export default async () => {
      const isSlow = ++episodes > 2 && (process.env.SLURM_RESTART_COUNT ?? 0) < 2;
      if (isSlow) await new Promise((resolve) => setTimeout(resolve, 40_000));
      return Math.random();
    };`;
  const folder = await onCluster({
    ...noisyTraining({ launcher: 'srun' }, { steps: 10 }, reward),
    'job.sh': `#!/bin/bash
#SBATCH --gpus-per-node=1 --time=3 --signal=B:USR1@60 --requeue --open-mode=append --output=log
exec ${shellCommand(RUN)} >result.json
`,
  });
  await folder.start('sbatch', 'job.sh');
  await expect.poll(async () => (await folder.states())[0], WAITING).toMatch(/COMPLETED|FAILED|TIMEOUT/);
  const log = await readFile(join(folder.root, 'log'), 'utf8');
  expect(await folder.states(), log).toEqual(['COMPLETED']);
  expect(log.match(/near its time limit/g).length).toBeGreaterThanOrEqual(2);
  expect(await stepsOf(await readFile(join(folder.root, 'result.json')))).toEqual(range(10).map((step) => step + 1));

  const [first, second, third] = await folder.stretches();
  expect([first.from < second.from, second.from < third.from], log).toEqual([true, true]);
  // One more step may end between the checkpoint and the requeue.
  expect([first.to - second.from <= 1, second.to - third.from <= 1]).toEqual([true, true]);
});

test.concurrent('training survives its worker being killed, in the same job', { timeout: TIMEOUT_MS }, async ({
  expect,
}) => {
  const folder = await onCluster(noisyTraining({ launcher: 'slurm' }, { steps: 6 }, SLOW_AT_THIRD_STEP));
  const first = folder.start(...RUN);
  await expect.poll(async () => (await folder.stretches())[0]?.to, WAITING).toBe(2);
  first.kill('SIGKILL');
  expect([(await first).signal, await folder.states()]).toEqual(['SIGKILL', ['RUNNING']]);

  const { stdout, stderr, exitCode } = await folder.start(...RUN);
  expect(exitCode, stderr).toBe(0);
  expect(await stepsOf(stdout)).toEqual([1, 2, 3, 4, 5, 6]);
  expect((await folder.stretches())[1].from).toBeGreaterThan(0);
  await expect.poll(folder.states, WAITING).toEqual(['CANCELLED']);
  expect(await readdir(join(folder.home, 'jobs'))).toEqual([]);
});

test.concurrent('the learner trains under torchrun on two hosts', { timeout: TIMEOUT_MS }, async ({ expect }) => {
  const gpus = {
    launcher: 'slurm',
    learner: { nodes: 2 },
    slurm: { options: ['--partition=two'] },
    env: { GLOO_SOCKET_IFNAME: 'lo' },
  };
  const folder = await onCluster(noisyTraining(gpus, { steps: 2 }));
  const { stdout, stderr, exitCode } = await folder.start(...RUN);
  expect(exitCode, stderr).toBe(0);
  expect(await stepsOf(stdout)).toEqual([1, 2]);
  const files = await readdir(join(folder.home, 'runs'), { recursive: true });
  expect(files.filter((path) => /policy\.learner.*\.log$/.test(path))).toHaveLength(2);
});

test.concurrent('a job that ends near its time limit is followed by another, at the cost of no retry', {
  timeout: TIMEOUT_MS,
}, async ({ expect }) => {
  // So short a limit is near from the start, and the job is ended early to save the wait.
  const folder = await onCluster(
    noisyTraining({ launcher: 'slurm', slurm: { options: ['--time=9'] } }, { steps: 6 }, SLOW_AT_THIRD_STEP),
  );
  const running = folder.start(...RUN);
  await expect.poll(async () => (await folder.stretches())[0]?.to, WAITING).toBe(2);
  await slurm.command('scancel', (await slurm.jobs()).find(({ cwd }) => cwd === folder.root).id);
  const { stdout, stderr, exitCode } = await running;
  expect(exitCode, stderr).toBe(0);
  expect(await stepsOf(stdout)).toEqual([1, 2, 3, 4, 5, 6]);
  expect(await folder.states()).toHaveLength(2);
  expect((await folder.events()).filter(({ event }) => event === 'retry')).toEqual([]);
});
