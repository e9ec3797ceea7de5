import { FatalError, messageOf } from '../errors.ts';
import { ensureBaseImage } from './base-image.ts';
import type { Say } from './commands.ts';
import { connectDocker } from './docker-engine.ts';
import { learnerPython } from './python.ts';
import { temporalBinary } from './temporal-binary.ts';

/** Provides whatever a local run is missing. One piece that fails does not keep the others from being set up. */
export async function setUp({ learner }: { learner: boolean }, say: Say): Promise<void> {
  if (process.platform === 'win32') throw new FatalError('On Windows, run tmax inside WSL 2.');
  const pieces: Record<string, () => Promise<string>> = {
    Temporal: () => temporalBinary(say),
    async Containers() {
      const docker = await connectDocker(say);
      const image = await ensureBaseImage(docker, say);
      const { socketPath } = docker.modem as { socketPath?: string };
      return `Docker ${(await docker.version()).Version} at ${process.env.DOCKER_HOST || `unix://${socketPath}`}, with ${image.RepoTags[0]}`;
    },
    ...(learner && { Learner: () => learnerPython(say) }),
  };
  const failures: string[] = [];
  for (const [name, provide] of Object.entries(pieces)) {
    await provide().then(
      (found) => say(`${name}: ${found}`),
      (error) => failures.push(`${name}: ${messageOf(error)}`),
    );
  }
  if (failures.length > 0) throw new FatalError(failures.join('\n'));
}
