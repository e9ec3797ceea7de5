import type { Workspace } from '../store/workspace.ts';

type Kind = 'step' | 'checkpoint' | 'validation' | 'rollback';

interface Entry {
  name: string;
  kind: string;
  step: number;
  /** The rollbacks before it was written. */
  era: number;
}

const ENTRY = /^([a-z]+)-(\d+)\.(\d+)$/;

/**
 * What a training run has stored, by step. A rollback is one more entry, which hides those after its step:
 * so it happens whole or not at all, and the abandoned steps stay there to be studied.
 */
export class Timeline {
  readonly workspace: Workspace;
  readonly #entries: Set<Entry>;
  /** The step that each rollback went to. */
  readonly #rollbacks: number[] = [];

  private constructor(workspace: Workspace, entries: Entry[]) {
    this.workspace = workspace;
    this.#entries = new Set(entries);
    for (const { kind, step, era } of entries) if (kind === 'rollback') this.#rollbacks[era] = step;
  }

  static async read(workspace: Workspace): Promise<Timeline> {
    const entries = (await workspace.list()).flatMap((name) => {
      const [, kind, step, era] = ENTRY.exec(name) ?? [];
      return kind ? [{ name, kind, step: Number(step), era: Number(era) }] : [];
    });
    return new Timeline(workspace, entries);
  }

  get rollbacks(): number {
    return this.#rollbacks.length;
  }

  /** The folders of one kind by step, in order. */
  folders(kind: Kind): Map<number, string> {
    const live = [...this.#entries].filter((entry) => entry.kind === kind && this.#isLive(entry));
    return new Map(live.sort((a, b) => a.step - b.step).map(({ step, name }) => [step, this.workspace.path(name)]));
  }

  /** The folders of one kind that rollbacks have hidden. */
  abandoned(kind: Kind): string[] {
    const hidden = [...this.#entries].filter((entry) => entry.kind === kind && !this.#isLive(entry));
    return hidden.map(({ name }) => this.workspace.path(name));
  }

  /** Returns the new folder. */
  async add(kind: Kind, step: number, fill: (folder: string) => Promise<unknown>): Promise<string> {
    const era = this.rollbacks;
    const name = `${kind}-${step}.${era}`;
    await this.workspace.add(name, fill);
    this.#entries.add({ name, kind, step, era });
    if (kind === 'rollback') this.#rollbacks.push(step);
    return this.workspace.path(name);
  }

  /** Removes the entries of one kind, abandoned ones too, except at `steps`. */
  keepOnly(kind: Kind, steps: Set<number>): Promise<void> {
    return this.#remove(kind, (entry) => !this.#isLive(entry) || !steps.has(entry.step));
  }

  /** Removes the entries of one kind at `step` and after it. Abandoned ones stay. */
  removeFrom(kind: Kind, step: number): Promise<void> {
    return this.#remove(kind, (entry) => this.#isLive(entry) && entry.step >= step);
  }

  async #remove(kind: Kind, isUnwanted: (entry: Entry) => boolean): Promise<void> {
    for (const entry of this.#entries) {
      if (entry.kind !== kind || !isUnwanted(entry)) continue;
      await this.workspace.remove(entry.name);
      this.#entries.delete(entry);
    }
  }

  #isLive({ step, era }: Entry): boolean {
    return this.#rollbacks.slice(era).every((target) => step <= target);
  }
}
