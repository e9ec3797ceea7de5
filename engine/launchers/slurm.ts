import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { open } from 'node:fs/promises';
import { execa } from 'execa';
import { FatalError } from '../errors.ts';
import { onPath } from '../hosts/commands.ts';
import { inherited } from './environment.ts';
import { type Submission, scheduled } from './scheduled.ts';
import { shellCommand, tethered } from './scripts.ts';

/** A job in any other state will never run our processes again. */
const LIVE_STATES = 'PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,RESIZING';
const CONTROLLER_AWAY = /Unable to contact slurm controller|Socket timed out|temporarily unavailable|Zero Bytes/i;

/** A task inherits `HOSTNAME` from the host that started it, and would give that name as its own. */
const taskOf = ({ command }: Submission) => ['env', '-u', 'HOSTNAME', ...command];

/** A worker may itself be in a job, whose other `SLURM_` variables would shape the new one. */
const CLIENT_VARIABLES = ['SLURM_CONF*', 'SLURM_JWT', 'SLURM_CLUSTERS', 'SBATCH_*', 'SRUN_*'];

/** Runs one of Slurm's commands. */
export async function slurmCommand(program: string, args: string[], input = '', secrets = {}): Promise<string> {
  const env = {
    ...inherited(...CLIENT_VARIABLES),
    CUDA_VISIBLE_DEVICES: undefined,
    SLURM_TIME_FORMAT: '%s',
    ...secrets,
  };
  const result = await execa(program, args, { env, extendEnv: false, input, reject: false });
  if (!result.failed) return result.stdout.trim();
  const message = `${program} failed: ${result.stderr || result.shortMessage}`;
  throw CONTROLLER_AWAY.test(message) ? new Error(message) : new FatalError(message);
}

const shape = ({ name, nodes, gpus_per_node }: Submission) => [
  `--job-name=${name}`,
  `--nodes=${nodes}`,
  '--ntasks-per-node=1',
  ...(gpus_per_node > 0 ? [`--gpus-per-node=${gpus_per_node}`] : []),
];

const squeue = (...args: string[]) => slurmCommand('squeue', ['--me', '--all', '--noheader', ...args]);

/** Undefined for a job that is not running, or has no time limit. */
export async function secondsLeft(id: string): Promise<number | undefined> {
  const end = Number(await squeue(`--jobs=${id}`, '--states=RUNNING', '--format=%e'));
  return end ? end - Date.now() / 1000 : undefined;
}

/** A batch job for each stage. */
export const slurm = scheduled(({ settings }) => ({
  async find(name) {
    return (await squeue(`--name=${name}`, `--states=${LIVE_STATES}`, '--format=%i')).split('\n')[0] || undefined;
  },

  async submit(submission) {
    const { log, secrets } = submission;
    const options = [
      ...settings.slurm.options,
      ...shape(submission),
      // The worker submits a new job, which starts from the latest checkpoint.
      '--no-requeue',
      '--export=ALL',
      `--output=${log.replaceAll('%', '%%')}`,
      '--parsable',
    ];
    // Some releases do not hand --cpus-per-task on to the step.
    const script = `#!/bin/bash
exec srun --kill-on-bad-exit --wait=10 \${SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK} ${shellCommand(taskOf(submission))}
`;
    return (await slurmCommand('sbatch', options, script, secrets)).split(';')[0] as string;
  },

  async ended(id) {
    // Asking for one id is an error once Slurm has forgotten the job.
    const jobs = (await squeue('--states=all', '--format=%i %T')).split('\n').map((line) => line.split(' '));
    const state = jobs.find(([job]) => job === id)?.[1] ?? 'Slurm no longer lists it';
    return LIVE_STATES.split(',').includes(state) ? undefined : state;
  },

  secondsLeft,

  async cancel(id) {
    await slurmCommand('scancel', ['--quiet', id]);
  },
}));

/** A step in the allocation that the worker runs in. It ends with the worker, so there is none to find. */
export const srun = scheduled(({ settings }) => {
  let stop = async () => {};
  let ending: string | undefined;
  return {
    find: async () => undefined,

    async submit(submission) {
      if (!process.env.SLURM_JOB_ID || !(await onPath('srun')))
        throw new FatalError('The launcher "srun" works only inside a Slurm allocation. Use "slurm" to submit jobs.');
      const options = ['--kill-on-bad-exit', '--wait=10', ...settings.slurm.options, ...shape(submission)];
      await using log = await open(submission.log, 'a');
      const command = ['srun', ...options, `--ntasks=${submission.nodes}`, '--input=none', ...taskOf(submission)];
      const step = spawn('bash', ['-c', tethered(command)], {
        env: { ...inherited('SLURM_*', 'SRUN_*'), ...submission.secrets },
        stdio: ['pipe', log.fd, log.fd],
        detached: true,
      });
      const exit = once(step, 'exit').then(([status, signal]) => {
        ending = `srun ended with ${signal ?? `status ${status}`}`;
      });
      stop = () => {
        step.stdin?.destroy();
        return exit;
      };
      return `step in ${process.env.SLURM_JOB_ID}`;
    },

    ended: async () => ending,
    cancel: () => stop(),
  };
});
