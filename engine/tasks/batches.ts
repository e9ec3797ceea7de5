import { hash } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { messageOf, UsageError } from '../errors.ts';
import { Store } from '../store/store.ts';
import { defineTask, readToml, summarizeTask } from './define.ts';
import type { TaskFolder } from './discover.ts';
import { digestFiles, isStreamed, type OnEntry } from './files.ts';
import { readTaskFolder, statTaskFolder } from './layouts.ts';
import { saveTask } from './library.ts';
import { PackWriter } from './packs.ts';
import type { TaskRef } from './task.ts';
import { requiredVariables } from './variables.ts';

export interface FoundTask extends TaskRef {
  /** The worker's variables that it cannot do without. */
  variables: string[];
}

/** It changes whenever a file of its tasks does, and takes no reading of them. */
class Stamp {
  readonly #lines: string[] = [];

  of({ name }: TaskFolder): OnEntry {
    return (path, { ino, size, mtimeMs, ctimeMs }) =>
      this.#lines.push(`${name}\0${path}\0${ino} ${size} ${mtimeMs} ${ctimeMs}`);
  }

  digest(): string {
    return hash('sha256', this.#lines.join('\n'));
  }
}

/** What can be done to a batch of task folders, in any thread. Arguments and results are plain data. */
export const batchJobs = {
  async stamp(batch: TaskFolder[]): Promise<string> {
    const stamp = new Stamp();
    for (const task of batch) {
      try {
        statTaskFolder(task.folder, stamp.of(task));
      } catch (error) {
        // Reading the task will report it.
        return faultOf(error);
      }
    }
    return stamp.digest();
  },

  /** Checks each task, and stores the sound ones if there is a store. A faulty one gives its fault. */
  async read(batch: TaskFolder[], storeRoot?: string): Promise<{ results: (FoundTask | string)[]; stamp: string }> {
    const store = storeRoot === undefined ? undefined : new Store(storeRoot);
    const packs = store && new PackWriter(store);
    const stamp = new Stamp();
    const results: (FoundTask | string)[] = [];
    for (const folder of batch) {
      const task = await readTask(folder, stamp.of(folder)).catch(faultOf);
      results.push(typeof task === 'string' ? task : task.found);
      if (typeof task !== 'string' && store) {
        if (task.files.some(isStreamed)) await saveTask(store, task.files);
        else await packs?.add(task.found.digest, task.files, task.summary);
      }
      await setImmediate();
    }
    await packs?.flush();
    return { results, stamp: stamp.digest() };
  },
};

async function readTask({ name, folder }: TaskFolder, onEntry: OnEntry) {
  const files = await readTaskFolder(folder, onEntry);
  const toml = readToml(files);
  const definition = defineTask(files, toml);
  const found = { name: definition.name ?? name, digest: digestFiles(files), variables: requiredVariables(definition) };
  return { found, files, summary: summarizeTask(files, toml) };
}

const UNREADABLE = ['EACCES', 'ENOENT', 'ENOTDIR', 'ENAMETOOLONG', 'ELOOP'];

function faultOf(error: unknown): string {
  if (error instanceof UsageError || UNREADABLE.includes((error as NodeJS.ErrnoException).code ?? ''))
    return messageOf(error);
  throw error;
}
