import { parentPort, workerData } from 'node:worker_threads';
import { batchJobs } from './batches.ts';

const { job, storeRoot }: { job: keyof typeof batchJobs; storeRoot?: string } = workerData;

parentPort?.on('message', async ({ id, batch }) =>
  parentPort?.postMessage({ id, result: await batchJobs[job](batch, storeRoot) }),
);
