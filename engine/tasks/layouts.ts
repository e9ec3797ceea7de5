import { type Dirent, lstatSync } from 'node:fs';
import { stringify } from 'smol-toml';
import { UsageError } from '../errors.ts';
import {
  entriesIn,
  isHarborPart,
  listTaskFiles,
  type OnEntry,
  type Parts,
  type TaskFile,
  textFile,
  textOf,
  walkTask,
} from './files.ts';
import { fromTerminalBench } from './terminal-bench.ts';
import { fromTmax, isTmaxPart } from './tmax.ts';

interface Layout {
  /** The file by which it is known. */
  sign: string;
  parts: Parts;
  toHarbor(files: TaskFile[]): TaskFile[];
}

const LAYOUTS: Layout[] = [
  { sign: 'task.toml', parts: isHarborPart, toHarbor: (files) => files },
  { sign: 'task.yaml', parts: (name) => name !== '.git', toHarbor: fromTerminalBench },
  { sign: 'task.json', parts: isTmaxPart, toHarbor: fromTmax },
  { sign: 'image.txt', parts: (name) => name === 'image.txt' || isHarborPart(name), toHarbor: fromImageName },
];

/** Any of these will do, so that a task that lacks another is reported and not passed over. */
export const SIGNS_OF_A_TASK = [...LAYOUTS.map(({ sign }) => sign), 'instruction.md'];

/** By the names at the top of a task's folder. */
export const layoutOf = (names: string[]): Layout | undefined => LAYOUTS.find(({ sign }) => names.includes(sign));

const layoutIn = (top: Dirent[]) => layoutOf(top.map(({ name }) => name));

/** A task's files in Harbor's layout, whichever it was written in. */
export async function readTaskFolder(folder: string, onEntry?: OnEntry): Promise<TaskFile[]> {
  const top = entriesIn(folder);
  const layout = layoutIn(top);
  if (!layout) throw new UsageError('task.toml is missing');
  return layout.toHarbor(await listTaskFiles(folder, layout.parts, top, onEntry));
}

/** Tells `onEntry` what `readTaskFolder` would, and reads no file. */
export function statTaskFolder(folder: string, onEntry: OnEntry): void {
  const top = entriesIn(folder);
  for (const [path] of walkTask(folder, layoutIn(top)?.parts ?? isHarborPart, top))
    onEntry(path, lstatSync(`${folder}/${path}`));
}

/** As TMax releases R2E-Gym: Harbor's layout, with the name of an image in place of task.toml. */
function fromImageName(files: TaskFile[]): TaskFile[] {
  const docker_image = textOf(files, 'image.txt')?.trim();
  if (!docker_image) throw new UsageError('image.txt is empty');
  const toml = textFile('task.toml', stringify({ environment: { docker_image } }));
  return [toml, ...files.filter(({ path }) => path !== 'image.txt').map(withImportableProject)];
}

/** Under a bare `pytest`, R2E-Gym's tests cannot import the project, and a right answer scores 0. TMax mends it so too. */
const withImportableProject = (file: TaskFile): TaskFile =>
  file.type === 'text' && file.path === 'tests/test.sh'
    ? { ...file, text: file.text.replace(/(?<![\w/]|-m )pytest \/r2e_tests\b/g, 'python -m $&') }
    : file;
