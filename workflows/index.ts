export { experiment } from './experiment.ts';
export { shard } from './shard.ts';
export { stage } from './stage.ts';
