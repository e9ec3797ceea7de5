import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { groupBy } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { displayPath } from '../recipe/yaml-file.ts';
import { entriesIn, isWithin } from './files.ts';
import { SIGNS_OF_A_TASK } from './layouts.ts';
import { folderName } from './library.ts';
import type { TaskRef } from './task.ts';

export interface TaskFolder {
  /** What `include` and `exclude` match. It is the task's name too, unless its task.toml gives one. */
  name: string;
  folder: string;
}

interface Search {
  /** The task's name, if the folder is one. */
  name?: string;
  /** For what was downloaded or unpacked: links that leave this folder are passed over. */
  within?: string;
  /** What errors call the folder. */
  label?: string;
}

export const isInside = (path: string, root: string): boolean =>
  existsSync(path) && isWithin(realpathSync(path), realpathSync(root));

const looksLikeTask = (folder: string) => SIGNS_OF_A_TASK.some((sign) => existsSync(`${folder}/${sign}`));

/** The folder itself if it is a task, and otherwise the tasks in it, in its `tasks/`, or in its only folder. */
export function taskFolders(root: string, search: Search = {}): TaskFolder[] {
  const { name = basename(root), within, label = displayPath(root) } = search;
  if (!existsSync(root) || !statSync(root).isDirectory()) throw new UsageError(`${label} is not a folder`);
  if (looksLikeTask(root)) return [{ name, folder: root }];
  const entries = entriesIn(root)
    .filter(({ name }) => !name.startsWith('.') && name !== '__MACOSX')
    .filter((entry) => !(within && entry.isSymbolicLink()) || isInside(join(root, entry.name), within));
  const children = entries.map(({ name }) => name).sort();
  const tasks = children
    .map((name) => ({ name, folder: join(root, name) }))
    .filter(({ folder }) => looksLikeTask(folder));
  if (tasks.length > 0) return children.includes('manifest.json') ? asListed(tasks, root) : tasks;
  const folders = entries.filter((entry) => entry.isDirectory());
  const inner = folders.length === 1 ? folders[0] : folders.find(({ name }) => name === 'tasks');
  if (inner) return taskFolders(join(root, inner.name), { within, label });
  throw new UsageError(`${label} holds no task: neither it nor a folder in it has a task.toml`);
}

/** Refuses links to one task. Each would have it read again, at no cost to the size of what holds them. */
export function eachOnce(tasks: TaskFolder[], label: string): TaskFolder[] {
  for (const [first, second] of groupBy(tasks, ({ folder }) => realpathSync.native(folder)).values()) {
    if (second) throw new UsageError(`${label} holds a task twice, through a link: ${first?.name} and ${second.name}`);
  }
  return tasks;
}

/** A stage's folder and a published one have a manifest, which keeps the tasks' order and names. */
function asListed(tasks: TaskFolder[], root: string): TaskFolder[] {
  const left = new Map(tasks.map((task) => [task.name, task]));
  const listed = listedNames(join(root, 'manifest.json')).flatMap((name) => {
    const task = left.get(folderName(name));
    left.delete(folderName(name));
    return task ? [{ ...task, name }] : [];
  });
  return [...listed, ...left.values()];
}

function listedNames(manifest: string): string[] {
  try {
    const { tasks }: { tasks: TaskRef[] } = JSON.parse(readFileSync(manifest, 'utf8'));
    return tasks.map(({ name }) => name.toWellFormed());
  } catch {
    // Other tools have files of that name too.
    return [];
  }
}
