import { FatalError, messageOf } from '../errors.ts';
import { connectDocker } from '../hosts/docker-engine.ts';
import { findImage, pullImage } from '../sandbox/docker-images.ts';
import { scheduled } from './scheduled.ts';

const unlessGone = (error: { statusCode?: number }): undefined => {
  // 409: it is being removed already.
  if (error.statusCode !== 404 && error.statusCode !== 409) throw error;
};

/** One container on the worker's own engine, which removes it when it exits. */
export const docker = scheduled(async ({ settings, signal }) => {
  const engine = await connectDocker();
  const inspect = (id: string) => engine.getContainer(id).inspect().catch(unlessGone);
  const cancel = async (id: string) => {
    await engine.getContainer(id).remove({ force: true }).catch(unlessGone);
  };
  return {
    async find(name) {
      const found = await inspect(name);
      return found?.State.Running ? found.Id : undefined;
    },

    async submit({ name, gpus_per_node, mounts, secrets, command, log }) {
      const image = settings.docker?.image as string;
      if (!(await findImage(engine, image))) await pullImage(engine, image, { signal });
      await cancel(name);
      const env = { HOME: '/tmp', USER: 'tmax', ...secrets };
      const container = await engine.createContainer({
        name,
        Image: image,
        Entrypoint: ['bash', '-c', 'exec "$@" >>"$0" 2>&1', log],
        Cmd: command,
        // What it writes to the store must be the worker's to move and remove.
        User: `${process.getuid?.()}:${process.getgid?.()}`,
        Env: Object.entries(env).map(([key, value]) => `${key}=${value}`),
        HostConfig: {
          AutoRemove: true,
          Init: true,
          // The servers then listen on the host's loopback, and NCCL has the shared memory that it needs.
          NetworkMode: 'host',
          IpcMode: 'host',
          Mounts: mounts.map((path, index) => ({ Type: 'bind', Source: path, Target: path, ReadOnly: index > 0 })),
          DeviceRequests: gpus_per_node > 0 ? [{ ...devices(gpus_per_node), Capabilities: [['gpu']] }] : [],
        },
      });
      await container.start().catch(async (error) => {
        await cancel(container.id);
        const hint = /device driver/.test(messageOf(error)) ? ' Install the NVIDIA Container Toolkit.' : '';
        throw new FatalError(`The GPU container cannot be started: ${messageOf(error).trim()}.${hint}`);
      });
      return container.id;
    },

    ended: async (id) => ((await inspect(id))?.State.Running ? undefined : 'its container has stopped'),
    cancel,
  };
});

/** The worker's own `CUDA_VISIBLE_DEVICES` says which of a shared host's GPUs are its to give. */
function devices(count: number): { Count: number } | { DeviceIDs: string[] } {
  const visible = process.env.CUDA_VISIBLE_DEVICES?.split(',').filter(Boolean);
  if (!visible) return { Count: count };
  if (visible.length >= count) return { DeviceIDs: visible.slice(0, count) };
  throw new FatalError(`This stage needs ${count} GPUs, and CUDA_VISIBLE_DEVICES has ${visible.length}.`);
}
