import type Docker from 'dockerode';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { getJson } from './docker-host.ts';
import { forgetUse, lastUse, NOTED_EVERY_MS } from './image-use.ts';
import { credentialsFor } from './registry.ts';

/** Past the minute by which a mark can lag, and the one for which a worker takes an image to be still there. */
const IDLE_MS = 3 * NOTED_EVERY_MS;

/** Podman puts `localhost/` before a name with no registry. */
const BUILT_HERE = /^(localhost\/)?tmax-task:/;

/**
 * Removes task images, the longest unused first, until all the engine's images fit the budget. It takes only those
 * that a sandbox has used and that can be had again. Returns their names.
 */
export async function evictImages(docker: Docker, budget_bytes: number): Promise<string[]> {
  const usage = await getJson<{ LayersSize: number; Images?: Docker.ImageInfo[] }>(docker, '/system/df', {
    type: 'image',
  });
  let excess = usage.LayersSize - budget_bytes;
  if (excess <= 0) return [];
  const dated = await mapLimit(usage.Images ?? [], FILES_AT_ONCE, async (image) => ({
    image,
    used: (await lastUse(image.Id)) ?? Date.now(),
  }));
  const idle = dated.filter(({ image, used }) => !image.Containers && Date.now() - used > IDLE_MS);

  const evicted: string[] = [];
  for (const { image } of idle.sort((a, b) => a.used - b.used)) {
    if (excess <= 0) break;
    // Asking a registry takes time, and a worker may have come back to the image meanwhile.
    if (!(await isReplaceable(docker, image)) || Date.now() - ((await lastUse(image.Id)) ?? 0) <= IDLE_MS) continue;
    const names = tagsOf(image).length > 0 ? tagsOf(image) : [image.Id];
    // Without force, the engine refuses an image that a container has.
    const removals = await mapLimit(names, 1, (name) => succeeds(docker.getImage(name).remove()));
    if (removals.includes(false)) continue;
    await forgetUse(image.Id);
    excess -= image.Size - Math.max(0, image.SharedSize);
    evicted.push(...names);
  }
  return evicted;
}

const tagsOf = ({ RepoTags }: Docker.ImageInfo) => (RepoTags ?? []).filter((tag) => tag !== '<none>:<none>');

/** A task may name an image that its user built and has nowhere else. */
async function isReplaceable(docker: Docker, image: Docker.ImageInfo): Promise<boolean> {
  const tags = tagsOf(image);
  if (tags.some((tag) => BUILT_HERE.test(tag))) return tags.every((tag) => BUILT_HERE.test(tag));
  const [digest] = image.RepoDigests ?? [];
  if (digest === undefined) return false;
  const authconfig = await credentialsFor(digest).catch(() => undefined);
  return succeeds(docker.getImage(digest).distribution({ authconfig }));
}

const succeeds = (request: Promise<unknown>) =>
  request.then(
    () => true,
    () => false,
  );
