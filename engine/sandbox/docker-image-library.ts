import { readFile, realpath } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type Docker from 'dockerode';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { allFinished } from '../async.ts';
import { FatalError, ignoring, messageOf } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { baseImageName, ensureBaseImage } from '../hosts/base-image.ts';
import type { Store } from '../store/store.ts';
import type { BuildSource, ImageSource } from '../tasks/compose-service.ts';
import type { Task } from '../tasks/task.ts';
import { type DockerHost, isAtLeast } from './docker-host.ts';
import { buildImage, findImage, pullImage } from './docker-images.ts';
import { ImageMemo, PASSING_FAULT } from './image-memo.ts';
import { type Pin, pinRef } from './image-pin.ts';
import { mirroredName, repository } from './registry.ts';

type Image = Docker.ImageInspectInfo;

const PULL_WAITS_S = [1, 2, 4];

const HERE_DOCUMENTS_SINCE = { Docker: '23', Podman: '4.8' };

interface Request {
  settings: SandboxSettings;
  signal: AbortSignal;
}

/** Builds or pulls each image once, however many episodes ask for it at the same time. */
export class ImageLibrary {
  readonly #host: DockerHost;
  readonly #store: Store;
  readonly #underWay = new Map<string, Promise<Image>>();
  readonly #memo = new ImageMemo<Image>();

  constructor(host: DockerHost, store: Store) {
    this.#host = host;
    this.#store = store;
  }

  get(source: ImageSource, task: Task, settings: SandboxSettings): Promise<Image> {
    const prepare = (signal: AbortSignal) =>
      'name' in source
        ? this.#prebuilt(source, task, { settings, signal })
        : this.#build(source, task, { settings, signal });
    // A Compose task has an image for each service.
    const image = 'name' in source ? { name: source.name } : { context: source.context };
    return this.#memo.get({ ...task, environment: { ...task.environment, image } }, settings, prepare, source);
  }

  #shared(key: string, make: () => Promise<Image>): Promise<Image> {
    const image = this.#underWay.get(key) ?? make().finally(() => this.#underWay.delete(key));
    this.#underWay.set(key, image);
    return image;
  }

  async #build(source: BuildSource & { platform?: string }, task: Task, request: Request): Promise<Image> {
    const { docker } = this.#host;
    const { folder, context, dockerfile = 'Dockerfile', args = {}, target, platform } = source;
    // `--fresh` builds again, from whatever the FROM lines stand for by then.
    const tag = `tmax-task:${keyOf([folder, context, dockerfile, args, target, platform, task.generation || 0])}`;
    return this.#shared(tag, async () => (await findImage(docker, tag)) ?? this.#runBuild(source, tag, task, request));
  }

  async #runBuild(source: BuildSource & { platform?: string }, tag: string, task: Task, request: Request) {
    const { docker, product, version } = this.#host;
    const { dockerfile = 'Dockerfile', args = {}, target, platform } = source;
    const folder = await realpath(join(task.folder, source.folder));
    const path = await realpath(join(folder, dockerfile)).catch(ignoring('ENOENT'));
    if (!path?.startsWith(folder + sep)) throw new Error(`there is no ${source.folder}/${dockerfile}`);
    const { buildNeeds, checkNetwork } = await import('./docker-build-needs.ts');
    const network = request.settings.build_network;
    const needs = buildNeeds(await readFile(path, 'utf8'), args);
    checkNetwork(needs, dockerfile, network);
    const frontend = product === 'Docker' ? needs.frontend : undefined;
    const since = HERE_DOCUMENTS_SINCE[product];
    if (needs.here_documents && !frontend && !isAtLeast(this.#host, since))
      throw new Error(`${dockerfile} has here-documents, which need ${product} ${since} or later, not ${version}`);

    // Pulled here, so that the builder is handed no credentials, and tasks that start from one image share its pull.
    const bases = [...needs.images, ...(frontend ? [{ name: frontend }] : [])];
    await allFinished(bases.map((base) => this.#obtain(base.name, base.platform ?? platform, request)));
    const buildkit = needs.buildkit && product === 'Docker';
    await buildImage(docker, { folder, dockerfile, tag, network, args, target, platform, buildkit }, request.signal);
    return docker.getImage(tag).inspect();
  }

  async #prebuilt({ name, platform }: { name: string; platform?: string }, task: Task, request: Request) {
    const { docker } = this.#host;
    if (name === (await baseImageName())) return this.#obtain(name, undefined, request);
    const digestOf = (image: Image) => repoDigest(image, name, request.settings.registry_mirror);
    const ref = pinRef(name, task.generation, platform);
    if (!(await this.#store.find(ref))) {
      const image = await this.#obtain(name, platform, request);
      await this.#store.commitJson(ref, { name, id: image.Id, repo_digest: digestOf(image) });
    }
    // Read back, as another worker may have been first.
    const pin = (await this.#store.find<Pin>(ref)) as Pin;
    const changed = (how: string) =>
      new FatalError(
        `The image ${name} is not the one that earlier episodes used: ${how}. Run with --fresh to start over with it.`,
      );

    const tagged = await findImage(docker, name);
    if (tagged) {
      // Engines differ in what they take for an image's id, but not for its digest.
      if (tagged.Id === pin.id || (pin.repo_digest && digestOf(tagged) === pin.repo_digest)) return tagged;
      throw changed(`its tag has moved from ${pin.repo_digest ?? pin.id}`);
    }
    const image =
      (await findImage(docker, pin.id)) ??
      (await this.#obtain(pin.repo_digest ?? name, platform, request).catch((error) => {
        const mayPass = request.signal.aborted || PASSING_FAULT.test(messageOf(error));
        throw mayPass ? error : changed(`that one cannot be had (${messageOf(error)})`);
      }));
    if (!pin.repo_digest && image.Id !== pin.id) throw changed('that one is gone');
    return image;
  }

  /** The engine's own copy; or the mirror's; or the registry's. */
  #obtain(name: string, platform: string | undefined, { settings, signal }: Request): Promise<Image> {
    const { docker } = this.#host;
    const pull = async (from: string) => {
      await pullImage(docker, from, { platform, signal });
      return docker.getImage(from).inspect();
    };
    return this.#shared(keyOf({ name, platform }), async () => {
      if (name === (await baseImageName())) return ensureBaseImage(docker);
      const own = await findImage(docker, name);
      if (own && (!platform || platform.split('/')[1] === own.Architecture)) return own;
      const mirrored = mirroredName(name, settings.registry_mirror);
      for (let tries = 0; ; tries++) {
        let mirrorFault = '';
        try {
          const image =
            mirrored &&
            (await pull(mirrored).catch((error) => {
              mirrorFault = messageOf(error);
            }));
          if (!image) return await pull(name);
          if (!name.includes('@')) await docker.getImage(image.Id).tag({ repo: repository(name), tag: tagOf(name) });
          return image;
        } catch (error) {
          const fault = `${name}: ${messageOf(error)}${mirrorFault && `\nThe mirror: ${mirrorFault}`}`;
          const wait_s = PULL_WAITS_S[tries];
          if (!wait_s || !PASSING_FAULT.test(fault)) throw new Error(fault);
          await sleep(wait_s * 1000, undefined, { signal });
        }
      }
    });
  }
}

const tagOf = (name: string) => name.slice(repository(name).length + 1) || 'latest';

/** An image knows its digest in each registry that it came from or went to. A mirror's is the registry's own. */
function repoDigest({ RepoDigests }: Image, name: string, mirror?: string): string | undefined {
  const spellings = (each: string) => mirroredName(repository(each), mirror ?? 'docker.io') ?? repository(each);
  const digest = RepoDigests?.find((each) => spellings(each) === spellings(name))?.split('@')[1];
  return digest && `${repository(name)}@${digest}`;
}
