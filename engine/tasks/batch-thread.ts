import { parentPort, workerData } from 'node:worker_threads';
import { batchJobs } from './batches.ts';

const { job, storeRoot }: { job: keyof typeof batchJobs; storeRoot?: string } = workerData;

parentPort?.on('message', async (batch) => parentPort?.postMessage(await batchJobs[job](batch, storeRoot)));
