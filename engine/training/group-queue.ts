export interface GroupLimits {
  steps: number;
  groups_per_step: number;
  max_groups_per_step: number;
  async_steps: number;
  slow_groups: 'wait' | 'drop';
}

export interface Taken<G> {
  group: G;
  /** Steps between the weights that sampled its oldest token and those that would train on it. */
  staleness: number;
  verdict: 'used' | 'uniform' | 'stale';
}

/** Records that an episode began to sample in a step, the current one by default, and returns that step. */
export type Stamp = (step?: number) => number;

interface Flight<G> {
  /** Infinite while its episodes wait for sandboxes, which ages nothing. */
  oldestStep: number;
  result?: PromiseSettledResult<G>;
}

/** Keeps groups running ahead of the learner, also while it trains, and hands each step the oldest finished ones. */
export class GroupQueue<G> {
  readonly #limits: GroupLimits;
  readonly #play: (stamp: Stamp) => Promise<G>;
  readonly #isUseful: (group: G) => boolean;
  readonly #flights = new Map<Flight<G>, Promise<void>>();
  #step = 0;
  #wake = () => {};

  constructor(limits: GroupLimits, play: (stamp: Stamp) => Promise<G>, isUseful: (group: G) => boolean) {
    this.#limits = limits;
    this.#play = play;
    this.#isUseful = isUseful;
  }

  /** Every group that the step looked at. */
  async take(step: number): Promise<Taken<G>[]> {
    this.#step = step;
    const { steps, groups_per_step, max_groups_per_step, async_steps } = this.#limits;
    const ahead = Math.min(async_steps, steps - step) * groups_per_step;
    const taken: Taken<G>[] = [];
    const counts = { used: 0, uniform: 0, stale: 0 };
    // Stale groups use up none of the step's allowance, or a slow task could starve it.
    const wanted = () => Math.min(groups_per_step, max_groups_per_step - counts.uniform) - counts.used;

    while (wanted() > 0) {
      while (this.#flights.size < wanted() + ahead) this.#start();
      const flight = this.#next(wanted());
      if (!flight?.result) {
        await new Promise<void>((resolve) => {
          this.#wake = resolve;
        });
        continue;
      }
      this.#flights.delete(flight);
      if (flight.result.status === 'rejected') throw flight.result.reason;
      const group = flight.result.value;
      const staleness = Math.max(0, step - flight.oldestStep);
      const verdict = staleness > async_steps ? 'stale' : this.#isUseful(group) ? 'used' : 'uniform';
      counts[verdict]++;
      taken.push({ group, staleness, verdict });
    }
    return taken;
  }

  /** Resolves once no group is running. */
  async idle(): Promise<void> {
    await Promise.all(this.#flights.values());
  }

  /** Places are held for the running groups that the next step could not use, or slow tasks would never be trained on. */
  #next(places: number): Flight<G> | undefined {
    const flights = [...this.#flights.keys()];
    const failed = flights.find(({ result }) => result?.status === 'rejected');
    const [oldest] = flights.filter(({ result }) => result).sort((a, b) => a.oldestStep - b.oldestStep);
    const due = this.#step - this.#limits.async_steps;
    if (failed || !oldest || oldest.oldestStep <= due || this.#limits.slow_groups === 'drop') return failed ?? oldest;
    return flights.filter(({ oldestStep }) => oldestStep === due).length < places ? oldest : undefined;
  }

  #start(): void {
    const flight: Flight<G> = { oldestStep: Number.POSITIVE_INFINITY };
    const stamp: Stamp = (step = this.#step) => {
      flight.oldestStep = Math.min(flight.oldestStep, step);
      return step;
    };
    const landing = Promise.allSettled([this.#play(stamp)]).then(([result]) => {
      flight.result = result;
      this.#wake();
    });
    this.#flights.set(flight, landing);
  }
}
