import { within } from '../engine/async.ts';
import { messageOf } from '../engine/errors.ts';

/** What is kept back from the checkpoint's time, to ask for the requeue before the limit. */
const MARGIN_S = 10;

/** Inside a Slurm job, SIGUSR1 warns of the time limit. The job is queued again, and its command then resumes. */
export function requeueOnWarning(): void {
  const job = process.env.SLURM_JOB_ID;
  if (!job) return;
  let isRequeueing = false;
  process.on('SIGUSR1', () => {
    if (isRequeueing) return;
    isRequeueing = true;
    requeue(job).catch((error) => console.log(`Job ${job} cannot be requeued: ${messageOf(error)}`));
  });
}

async function requeue(job: string): Promise<void> {
  console.log(`Job ${job} is near its time limit. Saving a checkpoint, then requeueing it.`);
  const [{ secondsLeft, slurmCommand }, { checkpointRunningStages }] = await Promise.all([
    import('../engine/launchers/slurm.ts'),
    import('../engine/training/trainer.ts'),
  ]);
  const left_s = (await secondsLeft(job).catch(() => undefined)) ?? Number.POSITIVE_INFINITY;
  // An earlier checkpoint in a job that comes back is better than this one in a job that does not.
  await within(Math.max(0, left_s - MARGIN_S), checkpointRunningStages()).catch((error) =>
    console.log(`The checkpoint failed: ${messageOf(error)}`),
  );
  await slurmCommand('scontrol', ['requeue', job]);
}
