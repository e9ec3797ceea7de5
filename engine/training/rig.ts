import { readJsonLines } from '../json-lines.ts';
import type { WorkContext } from '../stages/stage.ts';
import { type TrainRequest as InlineRequest, Learner as Process } from './learner.ts';
import type { BatchFile, LearnerOptions, SaveRequest, TrainMetrics, TrainRequest, ValuesReply } from './protocol.ts';

export interface Learner {
  train(request: Omit<TrainRequest, 'update'>): Promise<TrainMetrics>;
  values(request: BatchFile): Promise<ValuesReply>;
  save(request: SaveRequest): Promise<unknown>;
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** One local process, over its inline protocol. */
export async function startRig(options: LearnerOptions, work: WorkContext) {
  const process = await Process.start(options, work);
  const learner: Learner = {
    async train({ batch, lines: _, loss: { reduction: __, ...loss }, ...rest }) {
      const sequences = [];
      for await (const sequence of readJsonLines(batch)) sequences.push(sequence);
      return (await process.train({ ...rest, loss, sequences } as InlineRequest)) as TrainMetrics;
    },
    values: () => Promise.reject(new Error('This learner has no critic.')),
    save: ({ dir, optimizer }) => process.save(dir, { optimizer }),
  };
  const { format, model, signal } = process;
  return {
    learner,
    format,
    model,
    signal,
    updateSamplers: async () => {},
    [Symbol.asyncDispose]: () => process[Symbol.asyncDispose](),
  };
}
