import { readFile } from 'node:fs/promises';
import { basename, dirname, parse } from 'node:path';
import { stringify } from 'yaml';
import type { ModelSettings } from '../../schemas/models.ts';
import type { StageSettings } from '../../schemas/stages/index.ts';
import { isRecord } from '../collections.ts';
import { pinnedReference } from '../datasets/harbor-hub.ts';
import { resolveCommit } from '../hosts/git.ts';
import type { HubSnapshot } from '../hub/snapshot.ts';
import type { KeyPath } from '../recipe/faults.ts';
import { Layers } from '../recipe/layers.ts';
import { bundleModule } from '../recipe/user-module.ts';
import { readYaml, resolvePath } from '../recipe/yaml-file.ts';
import type { Import } from '../stages/import.ts';
import { exists } from '../store/store.ts';
import { decodeText } from '../text.ts';
import { RECIPE_FOLDER } from './publication.ts';

// The keys that may hold a path, by what is done with it.
const MODULES = ['harness', 'play_as', 'reward'];
const SMALL_FILES = ['prompts', 'prompt', 'templates', 'mix', 'domains', 'fixtures', 'image'];
const DATA = ['file', 'jobs'];

/** Keys that describe a site or an account, and change no result. */
const OF_THE_SITE = [
  /^(tracking|sandbox\.registry_mirror|open_instruct\.(folder|setup|secrets|image_repository))$/,
  /^open_instruct\.flags\.(wandb_.*|hf_(entity|repo_id)|(.*_)?(key|secret|password)|(hf|hub|access|auth)_token)$/,
  /^gpus\.(?!learner|per_node|sampler($|\.(?!command|args)))/,
];
/** A path of a host, or an address. */
const PLACE = /^[/~]|:\/\//;
/** Any other address may be that of a private host. */
const PUBLIC_API =
  /^https:\/\/(api\.(openai|anthropic|deepseek|groq)\.com|generativelanguage\.googleapis\.com|openrouter\.ai|router\.huggingface\.co)\//;
const ANY_SERVER = 'http://localhost:8000/v1';
const SECRET_KEY = /key|secret|token|password|credential|auth/i;

const isOnThisHost = (url: string) => url.startsWith('file:');

const isOfTheSite = (key: string, value: unknown) =>
  OF_THE_SITE.some((pattern) => pattern.test(key)) ||
  (key.startsWith('open_instruct.flags.') && [value].flat().some((word) => PLACE.test(String(word))));

/** Rewrites a recipe's settings so that they mean the same on any host, and gathers the files that they name. */
export class PortableRecipe {
  /** By path in the publication. */
  readonly files: Record<string, string> = {};
  readonly missing: string[] = [];
  readonly #snapshots: HubSnapshot[];
  readonly #carried = new Map<string, string>();

  /** `resolved` is any data that holds the Hub snapshots which the recipe was resolved to. */
  constructor(resolved: unknown) {
    this.#snapshots = snapshotsIn(resolved);
  }

  /** `folderOf` gives the folder that a key's relative paths start from. */
  async settings(value: unknown, folderOf: (keys: KeyPath) => string, keys: KeyPath = []): Promise<unknown> {
    if (typeof value === 'string') return this.#path(value, keys, folderOf);
    if (typeof value !== 'object' || value === null) return value;
    const entries: [string, unknown][] = [];
    for (const [key, inner] of Object.entries(await this.#pinned(value, keys))) {
      const path = [...keys, key];
      if (!isOfTheSite(path.join('.'), inner)) entries.push([key, await this.settings(inner, folderOf, path)]);
    }
    return Array.isArray(value) ? entries.map(([, inner]) => inner) : Object.fromEntries(entries);
  }

  async model(name: string, model: ModelSettings, folder: string): Promise<object> {
    if (model.provider === 'huggingface') {
      if (await exists(resolvePath(folder, model.model)))
        return { provider: model.provider, model: this.lacking(name) };
      return { ...model, revision: await this.#commitOf(model.model, model.revision) };
    }
    const hide = (key: string, value: unknown) =>
      typeof value === 'string' && SECRET_KEY.test(key) ? undefined : value;
    return {
      ...model,
      // vLLM serves a folder of weights under its path.
      model: /^[/~.]/.test(model.model) ? basename(model.model) : model.model,
      base_url: PUBLIC_API.test(`${model.base_url}/`) ? model.base_url : ANY_SERVER,
      extra_body: model.extra_body && JSON.parse(JSON.stringify(model.extra_body, hide)),
    };
  }

  /** Undefined if the tasks are on this host alone. */
  async importOf(name: string, settings: StageSettings<'import'>, source: Import): Promise<object | undefined> {
    if (!('remote' in source)) return undefined;
    const { remote } = source;
    if ('hub' in remote) return { ...settings, from: await pinnedReference(settings.from), registry: undefined };
    if ('dataset' in remote) return { ...settings, commit: remote.dataset.commit };
    if ('repository' in remote) {
      const { url, commit, path } = remote.repository;
      return isOnThisHost(url) ? undefined : { ...settings, from: url, commit, path: path || undefined };
    }
    if (remote.listed.some(({ url }) => isOnThisHost(url))) return undefined;
    const tasks = remote.listed.map(({ url, commit, ...task }) => ({ ...task, git_url: url, git_commit_id: commit }));
    const registry = this.#add(`${name}.json`, JSON.stringify([{ name: 'pinned', version: '1', tasks }], null, 2));
    return { uses: 'import', from: 'pinned@1', registry };
  }

  /** The path at which whoever reruns the recipe must put something that is not published. */
  lacking(name: string): string {
    const path = `inputs/${name}`;
    this.missing.push(`${RECIPE_FOLDER}/${path}`);
    return `./${path}`;
  }

  async #pinned(value: object, keys: KeyPath): Promise<object> {
    const { dataset, model, revision, git, commit, path } = value as Record<string, string | undefined>;
    const repo = keys.at(-1) === 'embedding' ? model : dataset;
    if (typeof repo === 'string') return { ...value, revision: await this.#commitOf(repo, revision) };
    if (keys.at(-1) !== 'prompts' || !git) return value;
    const url = isOnThisHost(git) ? 'file:///path/to/repository' : git;
    return { git: url, commit: await resolveCommit(git, commit), path };
  }

  async #commitOf(repo: string, revision = 'main'): Promise<string> {
    const [first, ...others] = this.#snapshots.filter((snapshot) => snapshot.repo === repo);
    if (!first) return revision;
    if (others.every(({ commit }) => commit === first.commit)) return first.commit;
    const { askHub } = await import('../hub/snapshot.ts');
    return (await askHub(first, revision, 'commit', async (pinned) => pinned)).commit;
  }

  async #path(value: string, keys: KeyPath, folderOf: (keys: KeyPath) => string): Promise<string> {
    const key = keys.findLast((each) => !/^\d+$/.test(each)) ?? '';
    // These hold the user's own words, under keys of the user's choosing.
    if (keys.some((each) => ['axes', 'not_axes', 'meanings', 'exclude', 'flags'].includes(each))) return value;
    const isEmbedding = keys.includes('embedding');
    if (DATA.includes(key) && !isEmbedding) return this.lacking(`${this.missing.length + 1}/${basename(value)}`);
    if (![...MODULES, ...SMALL_FILES, ...(isEmbedding ? ['model'] : [])].includes(key)) return value;
    const path = resolvePath(folderOf(keys), value);
    if (isEmbedding) return (await exists(path)) ? this.lacking(basename(path)) : value;
    return this.#carry(key, path, value);
  }

  /** Where there is no file, `written` is a shipped name. */
  async #carry(key: string, path: string, written: string): Promise<string> {
    const bytes = await readFile(path).catch(() => undefined);
    if (!bytes) return written;
    const carried =
      this.#carried.get(path) ??
      (MODULES.includes(key)
        ? this.#add(`${parse(path).name}.mjs`, (await bundleModule(path)).code)
        : this.#add(basename(path), await this.#selfContained(key, path, decodeText(bytes, path))));
    this.#carried.set(path, carried);
    return carried;
  }

  /** A mix may extend another, and a domain may name a Dockerfile. */
  async #selfContained(key: string, path: string, text: string): Promise<string> {
    if (key === 'mix')
      return stringify({ ...((await Layers.read(path, [], '', 'mixes')).data as object), extends: undefined });
    if (key !== 'domains') return text;
    const { data } = await readYaml(path);
    if (typeof data.image !== 'string') return text;
    const image = await this.#carry('image', resolvePath(dirname(path), data.image), data.image);
    return stringify({ ...data, image: image.replace('./files/', '../') });
  }

  /** Each in a folder of its own, since a domain or a fixture is named after its file. */
  #add(name: string, text: string): string {
    const path = `files/${Object.keys(this.files).length + 1}/${name}`;
    this.files[`${RECIPE_FOLDER}/${path}`] = text;
    return `./${path}`;
  }
}

function snapshotsIn(value: unknown): HubSnapshot[] {
  if (isRecord(value) && 'repo' in value && 'commit' in value && 'files' in value)
    return [value as unknown as HubSnapshot];
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(snapshotsIn) : [];
}
