import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { ignoring, UsageError } from '../errors.ts';
import { Faults } from '../recipe/faults.ts';
import { displayPath } from '../recipe/yaml-file.ts';
import { exists } from '../store/store.ts';
import { digestFiles, listTaskFiles } from './files.ts';
import { defineTask, type TaskRef } from './task.ts';

export interface FoundTask extends TaskRef {
  folder: string;
}

/** Reads and checks one task, or each task in a folder. Every faulty task is reported. */
export async function discoverTasks(root: string): Promise<FoundTask[]> {
  const faults: string[] = [];
  const found = await mapLimit(await taskFolders(root), FILES_AT_ONCE, async (folder) => {
    try {
      if (!(await exists(join(folder, 'task.toml')))) throw new UsageError('task.toml is missing');
      const files = await listTaskFiles(folder);
      return [{ name: defineTask(files).name ?? basename(folder), digest: digestFiles(files), folder }];
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      faults.push(`${displayPath(folder)}: ${error.message}`);
      return [];
    }
  });
  const byName = new Map<string, FoundTask>();
  for (const task of found.flat()) {
    const twin = byName.get(task.name);
    if (twin)
      faults.push(`${displayPath(task.folder)}: has the name "${task.name}", as ${displayPath(twin.folder)} does`);
    byName.set(task.name, task);
  }
  if (faults.length > 0) throw new Faults(faults.sort());
  return [...byName.values()];
}

async function taskFolders(root: string): Promise<string[]> {
  if (!(await stat(root).catch(ignoring('ENOENT', 'ENOTDIR')))?.isDirectory()) {
    throw new UsageError(`${displayPath(root)} is not a folder`);
  }
  if (await looksLikeTask(root)) return [root];
  const children = (await readdir(root)).sort().flatMap((name) => (name.startsWith('.') ? [] : [join(root, name)]));
  const areTasks = await mapLimit(children, FILES_AT_ONCE, looksLikeTask);
  const folders = children.filter((_, index) => areTasks[index]);
  if (folders.length === 0)
    throw new UsageError(`${displayPath(root)} holds no task: neither it nor a folder in it has a task.toml`);
  return folders;
}

/** Either file will do, so that a task that lacks the other is reported and not passed over. */
const looksLikeTask = async (folder: string): Promise<boolean> =>
  (await exists(join(folder, 'task.toml'))) || exists(join(folder, 'instruction.md'));
