import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Daytona, Image, Resources } from '@daytona/sdk';
import { abortOf } from '../../async.ts';
import { keyOf } from '../../hash.ts';
import { baseImageName } from '../../hosts/base-image.ts';
import { packagePath } from '../../paths.ts';
import type { Task } from '../../tasks/task.ts';
import { request, type Sdk, statusOf } from './service.ts';

/** Daytona runs every command as the image's user, so that becomes root, and the real one is noted here. */
export const DEFAULTS_FILE = '/tmp/.tmax-defaults';

/** The name of a snapshot that is ready. Daytona keeps it, so all workers and later runs share one build. */
export async function ensureSnapshot(
  sdk: Sdk,
  { snapshot: snapshots }: Daytona,
  task: Task,
  resources: Resources,
  signal: AbortSignal,
): Promise<string> {
  const name = `tmax-${keyOf([task.environment.image, resources, task.generation])}`;
  const find = () =>
    request(() => snapshots.get(name)).catch((error) => (statusOf(error) === 404 ? undefined : Promise.reject(error)));
  const expiry = abortOf(signal);

  for (let failure: unknown; ; await sleep(1000, undefined, { signal })) {
    let snapshot = await find();
    if (!snapshot) {
      if (failure) throw failure;
      const image = await describeImage(sdk, task);
      // Another worker may have been first, or the answer lost. The snapshot's own state says how it went.
      await Promise.race([request(() => snapshots.create({ name, image, resources })), expiry]).catch((error) => {
        failure = error;
      });
      snapshot = await find();
    }
    const found = snapshot;
    if (found?.state === 'active') return name;
    if (found?.state === 'inactive') await request(() => snapshots.activate(found));
    if (found?.state === 'error' || found?.state === 'build_failed') {
      // Left there, it would keep its name from a later try.
      await request(() => snapshots.delete(found));
      throw new Error(found.errorReason ?? found.state);
    }
  }
}

async function describeImage({ Image }: Sdk, { name, folder, environment }: Task): Promise<Image> {
  const fromFolder = (context: string) => {
    const image = Image.fromDockerfile(join(context, 'Dockerfile'), { strictContext: true });
    // The SDK would send only what COPY names, which leaves out the sources of ADD.
    image.contextList.splice(0, Number.POSITIVE_INFINITY, { sourcePath: context, archivePath: '.' });
    return image;
  };
  const fromName = async (image: string) => {
    if (/\s/.test(image)) throw new Error(`The task ${name} has white space in its image's name.`);
    return image === (await baseImageName()) ? fromFolder(packagePath('recipes', 'images', 'base')) : Image.base(image);
  };
  const { image: source } = environment;
  const image = 'name' in source ? await fromName(source.name) : fromFolder(join(folder, environment.folder));
  return image.dockerfileCommands(['', `RUN (id -u; pwd) >${DEFAULTS_FILE}`, 'USER root']);
}
