import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { baseImageName } from '../dist/engine/hosts/base-image.js';
import { connectDocker } from '../dist/engine/hosts/docker-engine.js';
import { setUp } from '../dist/engine/hosts/setup.js';

await setUp({ learner: false }, () => {});
export const [docker, image] = [await connectDocker(), await baseImageName()];

/** A peer's container: the cheapest that the engine can start, with no network, log or limit. */
export async function withContainer(action) {
  const container = await docker.createContainer({
    Image: image,
    Cmd: ['sleep', 'infinity'],
    NetworkDisabled: true,
    HostConfig: { NetworkMode: 'none', LogConfig: { Type: 'none' } },
  });
  const exec = async (command, User) => {
    const process = await container.exec({
      Cmd: ['bash', '-c', command],
      User,
      AttachStdout: true,
      AttachStderr: true,
    });
    const stream = await process.start({});
    const output = new PassThrough();
    docker.modem.demuxStream(stream, output, output);
    stream.on('end', () => output.end());
    return { output: await text(output), exitCode: (await process.inspect()).ExitCode };
  };
  try {
    await container.start();
    return await action(exec);
  } finally {
    await container.remove({ force: true });
  }
}
