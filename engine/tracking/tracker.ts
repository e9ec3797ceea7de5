import type { Tracking } from '../../schemas/tracking.ts';
import type { TrackedRun, Tracker } from './run.ts';

export async function openTracker(settings: Tracking | undefined, run: TrackedRun): Promise<Tracker> {
  const trackers: Tracker[] = [];
  if (settings?.wandb) trackers.push(new (await import('./wandb.ts')).WandbRun(settings.wandb, run));
  if (settings?.tensorboard) trackers.push(new (await import('./tensorboard.ts')).EventFile(run));
  return {
    log(step, metrics) {
      for (const tracker of trackers) tracker.log(step, metrics);
    },
    succeeded() {
      for (const tracker of trackers) tracker.succeeded();
    },
    async [Symbol.asyncDispose]() {
      await Promise.all(trackers.map((tracker) => tracker[Symbol.asyncDispose]()));
    },
  };
}
