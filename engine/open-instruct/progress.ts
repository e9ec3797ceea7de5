import { createReadStream } from 'node:fs';
import { ignoring } from '../errors.ts';
import type { StepMetrics } from '../training/history.ts';

/** A row of the table that RL prints after each step: `│  val   ratio: 1.00 | stop_rate: 0.98  │`. */
const TABLE_ROW = /^│\s+(\S+)\s+(.*?)\s*│$/;
const TABLE_END = '╰';
const SFT_STEP = /\sStep: (\d+), LR: (\S+), Loss: (\S+),.* TPS: (\S+)/;
const SFT_STEPS = /Total optimization steps = (\d+)/;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colour codes start with one
const COLOUR = /\x1b\[[\d;]*[A-Za-z]/g;

/** The names that tmax gives to the same figures. `scores` would leave out the groups that were filtered. */
const OUR_NAMES: Record<string, string> = {
  training_step: 'step',
  lr: 'learning_rate',
  'loss/total_avg': 'loss',
  'optim/grad_norm': 'grad_norm',
  'val/avg_group_performance_pre_filter': 'mean_reward',
  'debug/vllm_vs_local_logprob_diff_mean': 'logprob_diff_mean',
};

/** Follows the trainer's log, which is all the record that it keeps of its metrics. */
export class Progress {
  /** A resumed trainer repeats steps, and those replace the earlier ones. */
  readonly history: StepMetrics[] = [];
  /** Only SFT says. */
  steps: number | undefined;
  readonly #log: string;
  #offset = 0;
  #table: Record<string, number> = {};

  constructor(log: string) {
    this.#log = log;
  }

  /** The steps that were logged since the last call. */
  async read(): Promise<StepMetrics[]> {
    const steps: StepMetrics[] = [];
    let rest = Buffer.alloc(0);
    try {
      for await (const chunk of createReadStream(this.#log, { start: this.#offset })) {
        const bytes = Buffer.concat([rest, chunk]);
        const whole = Math.max(bytes.lastIndexOf('\n'), bytes.lastIndexOf('\r')) + 1;
        for (const line of bytes.toString('utf8', 0, whole).split(/[\r\n]/)) steps.push(...this.#parse(line));
        this.#offset += whole;
        rest = bytes.subarray(whole);
      }
    } catch (error) {
      ignoring('ENOENT')(error as NodeJS.ErrnoException);
    }
    return steps;
  }

  #parse(coloured: string): StepMetrics[] {
    const line = coloured.replace(COLOUR, '');
    const [, total] = SFT_STEPS.exec(line) ?? [];
    if (total) this.steps = Number(total);
    const [, step, learning_rate, loss, tokens_per_second] = SFT_STEP.exec(line) ?? [];
    if (step) return this.#add(numbers(Object.entries({ step, learning_rate, loss, tokens_per_second })));

    const [, group, cells = ''] = TABLE_ROW.exec(line) ?? [];
    if (group) {
      const named = cells.split(' | ').map((cell): [string, string | undefined] => {
        const [name = '', value] = cell.split(': ');
        const full = group === 'other' ? name : `${group}/${name}`;
        return [OUR_NAMES[full] ?? full, value];
      });
      Object.assign(this.#table, numbers(named));
    }
    if (!line.startsWith(TABLE_END)) return [];
    const table = this.#table;
    this.#table = {};
    return this.#add(table);
  }

  #add({ step, ...metrics }: Record<string, number>): StepMetrics[] {
    if (step === undefined) return [];
    while ((this.history.at(-1)?.step ?? -1) >= step) this.history.pop();
    this.history.push({ step, ...metrics });
    return this.history.slice(-1);
  }
}

const numbers = (entries: [string, string | undefined][]): Record<string, number> =>
  Object.fromEntries(entries.flatMap(([name, text]) => (Number.isFinite(Number(text)) ? [[name, Number(text)]] : [])));
