import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type Docker from 'dockerode';
import { messageOf } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { packagePath } from '../paths.ts';
import { aptInstall, isRoot, mustRun, onPath, run, type Say } from './commands.ts';

const FOLDER = packagePath('recipes', 'images', 'base');
const OFFICIAL = { repo: 'debian', tag: '12-slim' };
const DEBIAN = `${OFFICIAL.repo}:${OFFICIAL.tag}`;

// Reading a recipe needs the image's name, and none of the libraries that build it.
const images = () => import('../sandbox/docker-images.ts');

/** The image of tasks made from templates. Its tag is the hash of its definition, so any host can make it. */
export const baseImageName = async (): Promise<string> =>
  `tmax-base:${keyOf([await readFile(join(FOLDER, 'Dockerfile'), 'utf8')]).slice(0, 12)}`;

export async function ensureBaseImage(docker: Docker, say?: Say): Promise<Docker.ImageInspectInfo> {
  const { buildImage, findImage } = await images();
  const tag = await baseImageName();
  const existing = await findImage(docker, tag);
  if (!existing || say) await ensureDebian(docker, say);
  if (existing) return existing;
  say?.(`Building the base image ${tag}`);
  await buildImage(docker, { folder: FOLDER, tag, network: 'none' });
  return docker.getImage(tag).inspect();
}

/**
 * Debian from the registry, or from Debian's own packages where no registry can be reached. It gets the same name
 * either way, so that the Dockerfile of a generated task builds here as it does anywhere.
 */
async function ensureDebian(docker: Docker, say?: Say): Promise<void> {
  const { findImage, follow, pullImage } = await images();
  if (await findImage(docker, DEBIAN)) return;
  const failure = await pullImage(docker, DEBIAN).catch(messageOf);
  if (!failure) return;

  const canBootstrap = isRoot() && ((await onPath('debootstrap')) || (say && (await aptInstall(['debootstrap'], say))));
  if (!canBootstrap)
    throw mustRun(
      `${DEBIAN} cannot be pulled (${failure.trim()}).`,
      isRoot() && !say ? 'tmax setup' : `docker pull ${DEBIAN}`,
    );
  say?.(`${DEBIAN} cannot be pulled, so it is being made with debootstrap`);
  const scratch = await mkdtemp(join(tmpdir(), 'tmax-debian-'));
  try {
    const [root, tarball] = [join(scratch, 'root'), join(scratch, 'root.tar')];
    // In a mount namespace of its own, a failure cannot leave /proc mounted in the folder that is about to be deleted.
    await run('unshare', ['--mount', 'debootstrap', '--variant=minbase', 'bookworm', root]);
    await run('tar', [
      '-cf',
      tarball,
      '-C',
      root,
      '--exclude=./var/cache/apt/archives/*.deb',
      '--exclude=./var/lib/apt/lists/*',
      '.',
    ]);
    await follow(await docker.importImage(tarball, { ...OFFICIAL }));
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
