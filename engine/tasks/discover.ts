import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { ignoring, UsageError } from '../errors.ts';
import { Faults } from '../recipe/faults.ts';
import { displayPath } from '../recipe/yaml-file.ts';
import { defineTask } from './define.ts';
import { digestFiles, listTaskFiles, type TaskFile } from './files.ts';
import type { TaskRef } from './task.ts';
import { fromTerminalBench } from './terminal-bench.ts';
import { requiredVariables } from './variables.ts';

export interface TaskFolder {
  /** What `include` and `exclude` match. It is the task's name too, unless its task.toml gives one. */
  name: string;
  folder: string;
}

export interface FoundTask extends TaskRef {
  folder: string;
  /** The worker's variables that it cannot do without. */
  variables: string[];
}

/** Any of these will do, so that a task that lacks another is reported and not passed over. */
const SIGNS_OF_A_TASK = ['task.toml', 'instruction.md', 'task.yaml'];

const namesIn = async (folder: string) => (await readdir(folder).catch(ignoring('ENOENT', 'ENOTDIR'))) ?? [];
const looksLikeTask = async (folder: string) => (await namesIn(folder)).some((name) => SIGNS_OF_A_TASK.includes(name));

/** The folder itself if it is a task, and otherwise the tasks in it, in order of name. */
export async function taskFolders(root: string, ownName = basename(root)): Promise<TaskFolder[]> {
  if (!(await stat(root).catch(ignoring('ENOENT', 'ENOTDIR')))?.isDirectory())
    throw new UsageError(`${displayPath(root)} is not a folder`);
  if (await looksLikeTask(root)) return [{ name: ownName, folder: root }];
  const children = (await namesIn(root))
    .sort()
    .flatMap((name) => (name.startsWith('.') ? [] : [{ name, folder: join(root, name) }]));
  const areTasks = await mapLimit(children, FILES_AT_ONCE, ({ folder }) => looksLikeTask(folder));
  const tasks = children.filter((_, index) => areTasks[index]);
  if (tasks.length === 0)
    throw new UsageError(`${displayPath(root)} holds no task: neither it nor a folder in it has a task.toml`);
  return tasks;
}

/** A task's files in Harbor's layout, whichever it was written in. */
export async function readTaskFolder(folder: string): Promise<TaskFile[]> {
  const names = await namesIn(folder);
  if (names.includes('task.toml')) return listTaskFiles(folder);
  if (names.includes('task.yaml'))
    return fromTerminalBench(
      await listTaskFiles(
        folder,
        names.filter((name) => name !== '.git'),
      ),
    );
  throw new UsageError('task.toml is missing');
}

/** Reads and checks each task. Every faulty one is reported, under the label that `label` gives it. */
export async function checkTasks(folders: TaskFolder[], label: (task: TaskFolder) => string): Promise<FoundTask[]> {
  const faults: string[] = [];
  const found = await mapLimit(folders, FILES_AT_ONCE, async (task): Promise<FoundTask[]> => {
    try {
      const files = await readTaskFolder(task.folder);
      const definition = defineTask(files);
      const name = definition.name ?? task.name;
      return [{ name, digest: digestFiles(files), folder: task.folder, variables: requiredVariables(definition) }];
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
      faults.push(`${label(task)}: ${error.message}`);
      return [];
    }
  });
  if (faults.length === 0) return withUniqueNames(found.flat(), folders);
  const wayOut =
    faults.length < folders.length
      ? [`To go on with the other ${folders.length - faults.length}, name these under exclude.`]
      : [];
  throw new Faults([...faults.sort(), ...wayOut]);
}

/** A copied task often keeps the name in its task.toml. Scores are by name, so such tasks go by their folders' names. */
function withUniqueNames(tasks: FoundTask[], folders: TaskFolder[]): FoundTask[] {
  const uses = new Map<string, number>();
  for (const { name } of tasks) uses.set(name, (uses.get(name) ?? 0) + 1);
  const named = tasks.map((task, index) =>
    uses.get(task.name) === 1 ? task : { ...task, name: folders[index]?.name ?? '' },
  );
  const seen = new Set<string>();
  const twin = named.find(({ name }) => seen.size === seen.add(name).size);
  if (twin) throw new UsageError(`two tasks have the name "${twin.name}"`);
  return named;
}
