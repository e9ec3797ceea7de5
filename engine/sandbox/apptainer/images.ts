import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { stringify } from 'smol-toml';
import type { SandboxSettings } from '../../../schemas/sandbox.ts';
import { ignoring } from '../../errors.ts';
import { keyOf } from '../../hash.ts';
import { baseImageName } from '../../hosts/base-image.ts';
import { packagePath } from '../../paths.ts';
import type { Store } from '../../store/store.ts';
import type { Task } from '../../tasks/task.ts';
import { shellQuote } from '../../text.ts';
import { buildNeeds, checkNetwork } from '../docker-build-needs.ts';
import { type Pin, pinRef } from '../image-pin.ts';
import { repository } from '../registry.ts';
import { bash, type Host, needsUsers } from './host.ts';

const LOG_TAIL_CHARS = 2000;
const BUILD_NETWORKS = { default: 'slirp4netns', host: 'host', none: 'none' };

/** Without other users, apt cannot become the one that it downloads as. */
export const APT_AS_ROOT = { path: '/etc/apt/apt.conf.d/00tmax-as-root', text: 'APT::Sandbox::User "root";' };

/**
 * Runs Buildah unless the image is there, one worker at a time; the first four arguments say where images are.
 * All of it, a Dockerfile's commands included, is in a PID namespace that ends when the worker closes its input or dies.
 */
const MAKE_ONCE = `exec 3<&0 4>"$LOCK"
{ flock 4 && { buildah "\${@:1:4}" inspect --type image "$IMAGE" &>/dev/null || buildah "$@"; }; } 2>&1 &
read <&3 &
wait -n`;

/** A build that is cut short leaves a layer under a name of Buildah's choosing. The last build to end removes those. */
const MAKE_AND_SWEEP = `exec 5>"$TMPDIR/builds.lock"
flock --shared 5
unshare --pid --fork --kill-child --mount-proc bash --norc -c ${shellQuote(MAKE_ONCE)} make "$@"
flock --nonblock 5 && buildah "\${@:1:4}" containers --format='{{.ContainerName}}' | grep working-container |
  xargs --no-run-if-empty buildah "\${@:1:4}" rm &>/dev/null`;

export interface Image extends Pin {
  config: { User?: string; Env?: string[]; WorkingDir?: string; Entrypoint?: string[] };
}

/** Builds and pulls with Buildah, which needs no daemon and reads the credentials of `docker login`. */
export class Images {
  readonly #host: Host;
  readonly #store: Store;

  constructor(host: Host, store: Store) {
    this.#host = host;
    this.#store = store;
  }

  async prepare(task: Task, settings: SandboxSettings, signal: AbortSignal): Promise<Image> {
    const { image, folder } = task.environment;
    const baseName = await baseImageName();
    const base = () => {
      if (!this.#host.hasUsers)
        throw needsUsers(`The task ${task.name} uses the base image, which has the user "agent"`);
      return this.#build(
        packagePath('recipes', 'images', 'base'),
        baseName,
        { ...settings, build_network: 'none' },
        signal,
      );
    };
    if ('name' in image)
      return image.name === baseName ? base() : this.#pull(image.name, task.generation, settings, signal);

    const context = join(task.folder, folder);
    const needs = buildNeeds(await readFile(join(context, 'Dockerfile'), 'utf8'));
    checkNetwork(needs, 'the Dockerfile', settings.build_network);
    if (needs.images.some(({ name }) => name === baseName)) await base();
    return this.#build(context, `tmax-task:${image.context}`, settings, signal);
  }

  async #build(context: string, tag: string, settings: SandboxSettings, signal: AbortSignal): Promise<Image> {
    const name = `localhost/${tag}`;
    const network = BUILD_NETWORKS[settings.build_network];
    const command = ['build', '--format=docker', '--layers', '--force-rm', '--isolation=rootless'];
    command.push(`--network=${network}`, `--http-proxy=${network === 'host'}`, `--tag=${name}`);
    if (!this.#host.hasUsers) command.push(`--volume=${await this.#file(APT_AS_ROOT.text)}:${APT_AS_ROOT.path}:ro`);
    return this.#make(name, [...command, `--file=${join(context, 'Dockerfile')}`, context], settings, signal);
  }

  async #pull(
    name: string,
    generation: number | undefined,
    settings: SandboxSettings,
    signal: AbortSignal,
  ): Promise<Image> {
    const ref = pinRef(name, generation);
    const pin = await this.#store.find<Pin>(ref);
    const wanted = pin?.repo_digest ?? name;
    const image =
      (pin && (await this.#find(pin.id))) ?? (await this.#make(wanted, ['pull', '--', wanted], settings, signal));
    if (!pin) await this.#store.commitJson(ref, { name, id: image.id, repo_digest: image.repo_digest });
    return image;
  }

  async #make(name: string, [verb = '', ...args]: string[], settings: SandboxSettings, signal: AbortSignal) {
    const known = await this.#find(name);
    if (known) return known;
    const { storage, policy, env, folder } = this.#host;
    const registries = await this.#file(registriesConf(settings.registry_mirror));
    const buildah = [...storage, `--registries-conf=${registries}`, verb, `--signature-policy=${policy}`, ...args];
    const making = execa('buildah', [...storage, 'unshare', '--', ...bash(MAKE_AND_SWEEP, ...buildah)], {
      env: { ...env, IMAGE: name, LOCK: join(folder, `${keyOf({ name })}.lock`) },
      detached: true,
      all: true,
      buffer: false,
      reject: false,
    });
    let log = '';
    making.all.setEncoding('utf8').on('data', (text) => {
      log = (log + text).slice(-LOG_TAIL_CHARS);
    });
    const stop = () => making.stdin.end();
    signal.addEventListener('abort', stop);
    if (signal.aborted) stop();
    await making;
    const image = await this.#find(name);
    if (!image) throw new Error(log.trim());
    return image;
  }

  async #find(name: string): Promise<Image | undefined> {
    const { storage, env } = this.#host;
    const inspect = [...storage, 'inspect', '--type=image', '--', name];
    const { failed, stdout } = await execa('buildah', inspect, { env, reject: false });
    if (failed) return undefined;
    const { FromImage, FromImageID, FromImageDigest, OCIv1 } = JSON.parse(stdout);
    const repo_digest = `${repository(FromImage)}@${FromImageDigest}`;
    return { id: `sha256:${FromImageID}`, repo_digest, config: OCIv1.config };
  }

  async #file(text: string): Promise<string> {
    const path = join(this.#host.folder, `${keyOf({ text })}.conf`);
    await writeFile(path, text, { flag: 'wx' }).catch(ignoring('EEXIST'));
    return path;
  }
}

/** As on Docker, a short name is on Docker Hub, and a mirror on the loopback may speak plain HTTP. */
function registriesConf(mirror?: string): string {
  const mirrors = mirror ? [{ location: mirror, insecure: /^(localhost|127(\.\d+){3})([:/]|$)/.test(mirror) }] : [];
  return stringify({
    'unqualified-search-registries': ['docker.io'],
    registry: [{ location: 'docker.io', mirror: mirrors }],
  });
}
