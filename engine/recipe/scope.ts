import type { Gpus } from '../../schemas/gpus.ts';
import type { Recipe } from '../../schemas/recipe.ts';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { PRODUCTS, type Product } from '../../schemas/stages/index.ts';
import { lookup } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import type { ModelSource, WeightsSource } from '../models/source.ts';
import { resolveWeights } from '../models/weights.ts';
import { exists } from '../store/store.ts';
import { Faults, faultLine, type KeyPath, suggest } from './faults.ts';
import { type Layers, valueAt } from './layers.ts';
import { resolvePath } from './yaml-file.ts';

/** The faults of one recipe, gathered so that all of them are reported at once. */
export class Findings {
  readonly layers: Layers;
  readonly #lines: string[] = [];
  readonly #faulty: KeyPath[] = [];

  constructor(layers: Layers) {
    this.layers = layers;
  }

  add(path: KeyPath, message: string): void {
    this.#faulty.push(path);
    this.#lines.push(faultLine(this.layers.locate(path), path, message));
  }

  /** Whether there is a fault at the key, in it or around it. */
  isFaulty(path: KeyPath): boolean {
    return this.#faulty.some((faulty) => faulty.every((key, depth) => depth >= path.length || key === path[depth]));
  }

  /**
   * Runs `resolve` with the folder of the file that set the key. If the key is faulty already, or turns out
   * to be, the result is a hole. Callers only store it, and `throwIfAny` stops it from going any further.
   */
  async resolve<T>(path: KeyPath, resolve: (folder: string) => T | Promise<T>): Promise<T> {
    const hole = undefined as T;
    if (this.isFaulty(path)) return hole;
    try {
      return await resolve(this.layers.sourceOf(path).folder);
    } catch (error) {
      if (error instanceof Faults) {
        this.#faulty.push(path);
        this.#lines.push(...error.lines);
      } else if (error instanceof UsageError || (error instanceof Error && 'syscall' in error))
        this.add(path, error.message);
      else throw error;
      return hole;
    }
  }

  throwIfAny(): void {
    if (this.#lines.length > 0) throw new Faults(this.#lines);
  }
}

/** What a stage was made from, in the recipe's own words, for a plan to say what has changed. It goes into no key. */
export interface Origin {
  /** The models that the stage names, by name. */
  models: Recipe['models'];
  settings: object;
  /** By the path of each setting that names a file, a folder or something remote: that name, and what it held. */
  contents: Record<string, { name: string; digest: string }>;
}

/** What one stage sees while it turns the names and paths in its settings into what they stand for. */
export class Scope {
  /** The stages that this one names. */
  readonly needs = new Set<string>();
  /** The models that it names. */
  readonly models: ModelSource[] = [];
  readonly origin: Omit<Origin, 'settings'> = { models: {}, contents: {} };
  readonly #name: string;
  readonly #recipe: Recipe;
  readonly #findings: Findings;
  readonly #gpus: Gpus;

  constructor(name: string, recipe: Recipe, findings: Findings, gpus: Gpus) {
    this.#name = name;
    this.#recipe = recipe;
    this.#findings = findings;
    this.#gpus = gpus;
  }

  resolve<T>(key: string | KeyPath, resolve: (folder: string) => T | Promise<T>): Promise<T> {
    const path = this.#pathOf(key);
    return this.#findings.resolve(path, async (folder) => {
      const content = await resolve(folder);
      const name = valueAt(this.#findings.layers.data, path);
      if (typeof name !== 'string' || !(content instanceof Object)) return content;
      // Any other word is the name of something that ships with the package.
      if (/[./]/.test(name) || (await exists(resolvePath(folder, name))))
        this.origin.contents[path.join('.')] = { name, digest: keyOf(content) };
      return content;
    });
  }

  #pathOf(key: string | KeyPath): KeyPath {
    return ['stages', this.#name].concat(key);
  }

  fault(key: string | KeyPath, message: string): Promise<never> {
    return this.resolve(key, () => Promise.reject(new UsageError(message)));
  }

  hasFaults(): boolean {
    return this.#findings.isFaulty(['stages', this.#name]);
  }

  gives(stage: string): Product | undefined {
    return lookup(PRODUCTS, lookup(this.#recipe.stages, stage)?.uses ?? '');
  }

  /** Where the stage runs. Undefined if that or the stage has faults. */
  place(): { gpus: Gpus; sandbox: SandboxSettings } | undefined {
    if (this.hasFaults() || ['gpus', 'sandbox'].some((key) => this.#findings.isFaulty([key]))) return undefined;
    return { gpus: this.#gpus, sandbox: this.#recipe.sandbox };
  }

  /** A `solve` stage, and the stage whose tasks it plays. */
  solved(key: string | KeyPath, name: string): Promise<{ episodes: string; tasks: string }> {
    return this.resolve(key, () => {
      const episodes = this.#need(name, 'episodes');
      const stage = this.#recipe.stages[episodes];
      if (stage?.uses !== 'solve') throw new UsageError(`"${name}" is not a solve stage`);
      return { episodes, tasks: this.#need(stage.tasks, 'tasks') };
    });
  }

  stage(key: string | KeyPath, name: string, product: Product): Promise<string> {
    return this.resolve(key, () => this.#need(name, product));
  }

  async weights(key: string, name: string): Promise<WeightsSource> {
    const source = await this.model(key, name);
    if (source?.provider !== 'openai') return source;
    return this.fault(key, `"${name}" is behind an API; training needs a huggingface model, or an sft or rl stage`);
  }

  async model(key: string | KeyPath, name: string): Promise<ModelSource> {
    const source = await this.#findings.resolve<ModelSource>(this.#pathOf(key), () => {
      const model = lookup(this.#recipe.models, name);
      if (!model) return this.#trained(name);
      this.origin.models[name] = model;
      if (model.provider !== 'huggingface') return model;
      const path = ['models', name, 'model'];
      return this.#findings.resolve(path, async (folder) => {
        const weights = await resolveWeights(model, folder);
        this.origin.contents[path.join('.')] = { name: model.model, digest: weights.id };
        return weights;
      });
    });
    this.models.push(source);
    return source;
  }

  /** A training stage, or one of its checkpoints: `policy@200`. */
  #trained(reference: string): WeightsSource {
    const [name = '', at] = reference.split(/@(.*)/);
    if (lookup(this.#recipe.models, name))
      throw new UsageError(`"${name}" is not a training stage, so it has no steps`);
    const stage = this.#need(name, 'weights', Object.keys(this.#recipe.models));
    if (at === undefined) return { provider: 'stage', stage };
    if (!/^[1-9]\d*$/.test(at)) throw new UsageError(`"@" must be followed by a step, as in ${name}@200`);
    const settings = this.#recipe.stages[stage];
    if (settings?.uses === 'rl' && Number(at) > settings.steps)
      throw new UsageError(`${name} has only ${settings.steps} steps`);
    return { provider: 'stage', stage, step: Number(at) };
  }

  #need(name: string, product: Product, alsoAccepted: string[] = []): string {
    const { stages } = this.#recipe;
    const accepted = [...alsoAccepted, ...Object.keys(stages).filter((stage) => this.gives(stage) === product)];
    if (!lookup(stages, name)) {
      const wanted = product === 'weights' ? 'a model or a stage' : 'a stage';
      throw new UsageError(`"${name}" is not ${wanted} that gives ${product}; ${suggest(name, accepted)}`);
    }
    // A stage of an unknown kind has a fault of its own.
    if ((this.gives(name) ?? product) !== product) {
      throw new UsageError(`"${name}" gives ${this.gives(name)}, not ${product}; ${suggest(name, accepted)}`);
    }
    this.needs.add(name);
    return name;
  }
}
