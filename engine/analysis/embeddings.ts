import { join } from 'node:path';
import type { Embedding } from '../../schemas/stages/filter.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { distinctBy } from '../collections.ts';
import { FatalError, UsageError } from '../errors.ts';
import { digestFile, keyOf } from '../hash.ts';
import type { HubSnapshot } from '../hub/snapshot.ts';
import { displayPath, resolvePath } from '../recipe/yaml-file.ts';
import type { StageContext, Work } from '../stages/stage.ts';
import { exists, itemRef, type Ref } from '../store/store.ts';
import { mapTasks } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { Vectors } from './similarity.ts';

/** Raise it when the same model would give a different vector. */
const VERSION = 1;

const TEXTS_AT_ONCE = 4096;

/** `id` stands for the content of the model's files. */
export type EmbeddingModel = Omit<Embedding, 'model' | 'revision'> & { id: string } & (
    | { folder: string }
    | { hub: HubSnapshot }
  );

const filesOf = (file: string) => ['tokenizer.json', file];
/** A large model keeps its weights beside the graph, as model.onnx_data. */
const weightsOf = (file: string) => `${file}_data`;

async function digestModel(folder: string, file: string): Promise<string> {
  const names = [...filesOf(file), ...((await exists(join(folder, weightsOf(file)))) ? [weightsOf(file)] : [])];
  return keyOf(await Promise.all(names.map((name) => digestFile(join(folder, name)))));
}

export async function resolveEmbedding(
  { model, revision, ...settings }: Embedding,
  from: string,
): Promise<EmbeddingModel> {
  const folder = resolvePath(from, model);
  if (await exists(folder)) return { ...settings, id: await digestModel(folder, settings.file), folder };
  if (!/^\w[\w.-]*\/[\w.-]+$/.test(model)) throw new UsageError(`${displayPath(folder)} is not a folder`);
  const { askHub, filesAt } = await import('../hub/snapshot.ts');
  const needed = filesOf(settings.file);
  const hub = await askHub({ type: 'model', repo: model }, revision, needed, async (pinned, stop) => {
    const all = await filesAt(pinned, stop);
    const missing = needed.find((name) => !all.some(({ path }) => path === name));
    if (missing) throw new UsageError(`${model} has no ${missing}`);
    return { ...pinned, files: all.filter(({ path }) => needed.includes(path) || path === weightsOf(settings.file)) };
  });
  return { ...settings, id: keyOf(hub.files), hub };
}

/** The vectors of tasks' instructions. Each is an item, so no stage or recipe computes one twice. */
export class Embeddings {
  readonly key: string;
  readonly #model: EmbeddingModel;
  readonly #context: StageContext;

  constructor(model: EmbeddingModel, context: StageContext) {
    const { id, pooling, window_tokens } = model;
    this.key = keyOf({ VERSION, id, pooling, window_tokens, generation: context.generation });
    this.#model = model;
    this.#context = context;
  }

  work(wanted: TaskRef[]): Work {
    const { store } = this.#context;
    const tasks = distinctBy(wanted, ({ digest }) => digest);
    return {
      resource: 'workflows',
      unit: 'embeddings',
      items: tasks.map((task) => this.#ref(task)),
      perform: async (indexes, { signal, emit }) => {
        const { openEmbedder } = await import('./embedder.ts');
        await using embedder = await openEmbedder(await this.#folder(signal), this.#model);
        for (let start = 0; start < indexes.length; start += TEXTS_AT_ONCE) {
          const batch = indexes.slice(start, start + TEXTS_AT_ONCE).map((index) => tasks[index] as TaskRef);
          for (const task of await mapTasks(store, batch, (task) => task)) {
            signal.throwIfAborted();
            const vector = await embedder.embed(task.instruction);
            await store.commitJson(this.#ref(task), Buffer.from(vector.buffer).toString('base64'));
            emit({ event: 'item' });
          }
        }
      },
    };
  }

  async read(tasks: TaskRef[]): Promise<Vectors> {
    const bytesOf = async (task: TaskRef) =>
      Buffer.from(await this.#context.store.read<string>(this.#ref(task)), 'base64');
    const width = tasks[0] ? (await bytesOf(tasks[0])).length : Float32Array.BYTES_PER_ELEMENT;
    const bytes = new Uint8Array(tasks.length * width);
    await mapLimit([...tasks.entries()], FILES_AT_ONCE, async ([row, task]) =>
      bytes.set(await bytesOf(task), row * width),
    );
    return { values: new Float32Array(bytes.buffer), dimensions: width / Float32Array.BYTES_PER_ELEMENT };
  }

  #ref({ digest }: TaskRef): Ref {
    return `${itemRef('embeddings', keyOf([this.key, digest]))}.json`;
  }

  async #folder(signal: AbortSignal): Promise<string> {
    const model = this.#model;
    if ('hub' in model) return (await import('../hub/download.ts')).downloadSnapshot(model.hub, signal);
    if ((await digestModel(model.folder, model.file)) === model.id) return model.folder;
    throw new FatalError(`The model in ${model.folder} changed after the run started. Run again to use the new one.`);
  }
}
