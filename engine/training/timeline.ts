import { link, mkdir, readdir } from 'node:fs/promises';
import { join } from 'node:path';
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
  readonly #folders = new Map<Kind, Map<number, string>>();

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

  /** The folders of one kind by step. Steps and checkpoints are in order, as they are only ever added at the end. */
  folders(kind: Kind): ReadonlyMap<number, string> {
    let folders = this.#folders.get(kind);
    if (!folders) {
      const live = [...this.#entries].filter((entry) => entry.kind === kind && this.#isLive(entry));
      folders = new Map(
        live.sort((a, b) => a.step - b.step).map(({ step, name }) => [step, this.workspace.path(name)]),
      );
      this.#folders.set(kind, folders);
    }
    return folders;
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
    this.#folders.get(kind)?.set(step, this.workspace.path(name));
    if (kind === 'rollback') {
      this.#rollbacks.push(step);
      this.#folders.clear();
    }
    return this.workspace.path(name);
  }

  /** Starts over from another timeline's checkpoint, with hard links to all that led up to it. */
  async branchFrom(trunk: Timeline, last: number): Promise<void> {
    // The checkpoint comes after the rest, so a branch that has one can be gone on from.
    for (const kind of ['step', 'validation', 'checkpoint'] as const) {
      await this.keepOnly(kind, new Set());
      for (const [step, folder] of [...trunk.folders(kind)].reverse())
        if (step <= last) await this.add(kind, step, (draft) => linkTree(folder, draft));
    }
    this.#folders.clear();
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
      this.#folders.delete(kind);
    }
  }

  #isLive({ step, era }: Entry): boolean {
    return this.#rollbacks.slice(era).every((target) => step <= target);
  }
}

async function linkTree(source: string, target: string): Promise<void> {
  for (const entry of await readdir(source, { withFileTypes: true })) {
    const [from, to] = [join(source, entry.name), join(target, entry.name)];
    await (entry.isDirectory() ? mkdir(to).then(() => linkTree(from, to)) : link(from, to));
  }
}
