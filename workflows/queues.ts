import { queues } from '../temporal.config.ts';

/** Apart from the others, so that an activity which lasts as long as its run takes no slot from real work. */
export const PROGRESS_QUEUE = `${queues.workflows}-progress`;
