import { randomUUID } from 'node:crypto';
import { mkdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { sum } from '../collections.ts';
import { namesIn, readJson, writeJson } from './store.ts';

/** Dollars spent on one thing, by all workers in all runs. Each writer keeps its own total, so none needs a lock. */
export class Ledger {
  readonly #folder: string;
  readonly #file: string;
  readonly #inTurn = pLimit(1);
  #own = 0;

  constructor(folder: string) {
    this.#folder = folder;
    this.#file = join(folder, randomUUID());
  }

  async total(): Promise<number> {
    const names = await namesIn(this.#folder);
    const totals = names.filter((name) => name.endsWith('.json'));
    return sum(await Promise.all(totals.map((name) => readJson<number>(join(this.#folder, name)))));
  }

  add(dollars: number): Promise<void> {
    return this.#inTurn(async () => {
      this.#own += dollars;
      await mkdir(this.#folder, { recursive: true });
      await writeJson(this.#file, this.#own);
      await rename(this.#file, `${this.#file}.json`);
    });
  }
}
