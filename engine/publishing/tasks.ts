import { createReadStream, createWriteStream } from 'node:fs';
import { mkdir, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { Header, Pax } from 'tar';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { sum } from '../collections.ts';
import { FatalError } from '../errors.ts';
import type { Store } from '../store/store.ts';
import { summarizeTask } from '../tasks/define.ts';
import { contentOf, digestFiles, isStreamed, sizeOf, type TaskFile, textFile, writeTaskFiles } from '../tasks/files.ts';
import { folderName, mapTasks, taskReader } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import { type Columns, writeSplit } from './parquet.ts';
import { withoutTruth } from './truth.ts';

const MAX_AXES = 64;
const OWN_COLUMNS: Columns = { task: 'text', digest: 'text', instruction: 'text', metadata: 'text' };

/** How many tasks have each value of each axis. */
export type Composition = Map<string, { isList: boolean; counts: Map<string, number> }>;

/** Tasks as they are published. */
export class TaskExport {
  readonly #store: Store;
  readonly #tasks: TaskRef[];
  readonly #includeTruth: boolean;
  readonly #signal: AbortSignal;
  readonly #reader: ReturnType<typeof taskReader>;

  constructor(store: Store, tasks: TaskRef[], includeTruth: boolean, signal: AbortSignal) {
    this.#store = store;
    this.#tasks = tasks;
    this.#includeTruth = includeTruth;
    this.#signal = signal;
    this.#reader = taskReader(store);
  }

  /** A Harbor dataset, as a folder or, if `path` ends so, as a .tar.gz file. */
  async writeHarbor(path: string): Promise<void> {
    const manifest = JSON.stringify({ tasks: this.#tasks.map(({ name }) => ({ name })) });
    await mkdir(dirname(path), { recursive: true });
    if (path.endsWith('.tar.gz')) return pipeline(this.#tar(manifest), createGzip(), createWriteStream(path));
    await mapLimit(this.#tasks, FILES_AT_ONCE, async (task) => {
      const files = await this.#files(task);
      refuseOutwardLinks(task, files);
      await writeTaskFiles(join(path, folderName(task.name)), files, { flush: false });
    });
    await writeFile(join(path, 'manifest.json'), manifest);
  }

  /** A row for each task, and a column for each axis. */
  async writeTable(root: string): Promise<Composition> {
    const axes = await this.#composition();
    const columns = Object.fromEntries(
      [...axes].map(([axis, { isList }]) => [axis, isList ? ['text'] : 'text']),
    ) as Columns;
    await writeSplit(root, { ...OWN_COLUMNS, ...columns }, this.#tasks, async (task) => {
      const files = await this.#files(task);
      const { instruction, metadata } = summarizeTask(files);
      const values = new Map(axesOf(metadata));
      const cells = [...axes].map(([axis, { isList }]) => [axis, isList ? values.get(axis) : values.get(axis)?.[0]]);
      const own = { task: task.name, digest: digestFiles(files), instruction, metadata: JSON.stringify(metadata) };
      return [{ ...own, ...Object.fromEntries(cells) }];
    });
    return axes;
  }

  async #composition(): Promise<Composition> {
    const axes: Composition = new Map();
    await mapTasks(this.#store, this.#tasks, ({ metadata }) => {
      for (const [axis, values] of axesOf(metadata)) {
        const found = axes.get(axis) ?? { isList: false, counts: new Map() };
        axes.set(axis, found);
        found.isList ||= Array.isArray(metadata[axis]);
        for (const value of new Set(values)) found.counts.set(value, (found.counts.get(value) ?? 0) + 1);
      }
    });
    const ranked = [...axes].map((entry) => ({ entry, uses: sum([...entry[1].counts.values()]) }));
    ranked.sort((a, b) => b.uses - a.uses || (a.entry[0] < b.entry[0] ? -1 : 1));
    return new Map(ranked.slice(0, MAX_AXES).map(({ entry }) => entry));
  }

  async #files(task: TaskRef): Promise<TaskFile[]> {
    this.#signal.throwIfAborted();
    const files = (await (await this.#reader)(task)).toSorted((a, b) => (a.path < b.path ? -1 : 1));
    return this.#includeTruth ? files : withoutTruth(files);
  }

  /** The same tasks give the same bytes, so the Hub knows an archive that it already has. */
  async *#tar(manifest: string): AsyncGenerator<Buffer> {
    yield* tarEntry('tasks', textFile('manifest.json', manifest));
    for (const task of this.#tasks) {
      for (const file of await this.#files(task)) yield* tarEntry(`tasks/${folderName(task.name)}`, file);
    }
    yield Buffer.alloc(1024);
  }
}

/** Whatever copies or uploads the folder would follow such a link, and take a file of the host along. */
function refuseOutwardLinks({ name }: TaskRef, files: TaskFile[]): void {
  for (const file of files) {
    if (file.type !== 'link' || staysInside(file.path, file.target)) continue;
    throw new FatalError(
      `${name}: ${file.path} is a link to ${file.target}, which may lead out of the task. ` +
        'Remove it, or publish to a repo, where the tasks are an archive.',
    );
  }
}

/** A `..` after a name is never trusted, since that name may be a link too. */
export function staysInside(link: string, target: string): boolean {
  const steps = target.split('/').filter((step) => step !== '.' && step !== '');
  const climbs = steps.lastIndexOf('..') + 1;
  return (
    !target.startsWith('/') && climbs < link.split('/').length && steps.slice(0, climbs).every((step) => step === '..')
  );
}

function axesOf(metadata: Record<string, unknown>): [string, string[]][] {
  return Object.entries(metadata).flatMap(([axis, value]): [string, string[]][] => {
    const values = [value].flat();
    const isAxis = /^[a-z][\w-]*$/i.test(axis) && !(axis in OWN_COLUMNS);
    return isAxis && values.every((each) => ['string', 'number'].includes(typeof each))
      ? [[axis, values.map(String)]]
      : [];
  });
}

async function* tarEntry(folder: string, file: TaskFile): AsyncGenerator<Buffer> {
  const size = sizeOf(file);
  const fields = { path: `${folder}/${file.path}`, linkpath: file.type === 'link' ? file.target : undefined, size };
  const type = file.type === 'link' ? 'SymbolicLink' : file.type === 'folder' ? 'Directory' : 'File';
  const mode = 'executable' in file && !file.executable ? 0o644 : 0o755;
  const header = Buffer.alloc(512);
  const needsPax = new Header({ ...fields, type, mode, mtime: new Date(0) }).encode(header);
  if (needsPax) yield new Pax(fields).encode();
  const padding = Buffer.alloc(-size & 511);
  if (!isStreamed(file))
    return yield Buffer.concat([header, ...('executable' in file ? [contentOf(file)] : []), padding]);
  yield header;
  yield* createReadStream(file.source);
  yield padding;
}
