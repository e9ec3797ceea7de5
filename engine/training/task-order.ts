import { range } from '../collections.ts';
import { Random } from '../random.ts';
import type { TaskRef } from '../tasks/task.ts';

export interface Draw {
  /** Its place in the endless order. */
  index: number;
  task: TaskRef;
}

/** The tasks, shuffled anew for each pass, less the draws that are spent and the tasks that rest. */
export class TaskOrder {
  readonly #tasks: TaskRef[];
  readonly #seed: number;
  readonly #spent = new Set<number>();
  /** The passes that tasks sit out, as "epoch name". */
  readonly #rests = new Set<string>();
  #pass = { epoch: -1, tasks: [] as TaskRef[] };
  #cursor = 0;

  constructor(tasks: TaskRef[], seed: number) {
    this.#tasks = tasks;
    this.#seed = seed;
  }

  next(): Draw {
    for (;;) {
      const index = this.#cursor++;
      if (this.#spent.has(index)) continue;
      const epoch = this.#epochOf(index);
      if (epoch !== this.#pass.epoch)
        this.#pass = { epoch, tasks: new Random(this.#seed, epoch).shuffled(this.#tasks) };
      const task = this.#pass.tasks[index % this.#tasks.length] as TaskRef;
      if (!this.#rests.has(`${epoch} ${task.name}`)) return { index, task };
    }
  }

  /** A resumed run draws neither this nor anything that its rest passed over. */
  spend(index: number, task: string, restEpochs: number): void {
    this.#spent.add(index);
    for (const later of range(restEpochs)) this.#rests.add(`${this.#epochOf(index) + 1 + later} ${task}`);
  }

  isSpent(index: number): boolean {
    return this.#spent.has(index);
  }

  #epochOf(index: number): number {
    return Math.floor(index / this.#tasks.length);
  }
}
