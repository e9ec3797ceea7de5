export interface GroupLimits {
  steps: number;
  groups_per_step: number;
  max_groups_per_step: number;
  async_steps: number;
}

export interface Taken<G> {
  group: G;
  /** Steps between the weights that it started under and those that would train on it. */
  staleness: number;
  verdict: 'used' | 'uniform' | 'stale';
}

/**
 * Keeps groups running ahead of the learner, and hands each step the first useful ones to finish.
 * No step waits for a particular group, and groups keep running while the learner trains.
 */
export class GroupQueue<G> {
  readonly #limits: GroupLimits;
  readonly #play: () => Promise<G>;
  readonly #isUseful: (group: G) => boolean;
  readonly #running = new Set<Promise<void>>();
  readonly #finished: { result: PromiseSettledResult<G>; startStep: number }[] = [];
  #wake = () => {};

  constructor(limits: GroupLimits, play: () => Promise<G>, isUseful: (group: G) => boolean) {
    this.#limits = limits;
    this.#play = play;
    this.#isUseful = isUseful;
  }

  /** Every group that the step looked at, in the order in which they finished. */
  async take(step: number): Promise<Taken<G>[]> {
    const { steps, groups_per_step, max_groups_per_step, async_steps } = this.#limits;
    const ahead = Math.min(async_steps, steps - step) * groups_per_step;
    const taken: Taken<G>[] = [];
    const count = (verdict: Taken<G>['verdict']) => taken.filter((entry) => entry.verdict === verdict).length;
    // Stale groups use up none of the step's allowance, or a slow task could starve it.
    const wanted = () =>
      Math.min(groups_per_step - count('used'), max_groups_per_step - count('used') - count('uniform'));

    while (wanted() > 0) {
      while (this.#running.size + this.#finished.length < wanted() + ahead) this.#start(step);
      const next = this.#finished.shift();
      if (!next) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
        continue;
      }
      if (next.result.status === 'rejected') throw next.result.reason;
      const group = next.result.value;
      const staleness = step - next.startStep;
      taken.push({
        group,
        staleness,
        verdict: staleness > async_steps ? 'stale' : this.#isUseful(group) ? 'used' : 'uniform',
      });
    }
    return taken;
  }

  /** Resolves once no group is running. */
  async idle(): Promise<void> {
    await Promise.all(this.#running);
  }

  #start(startStep: number): void {
    const running = Promise.allSettled([this.#play()]).then(([result]) => {
      this.#running.delete(running);
      this.#finished.push({ result, startStep });
      this.#wake();
    });
    this.#running.add(running);
  }
}
