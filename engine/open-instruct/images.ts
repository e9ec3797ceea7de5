import type Docker from 'dockerode';
import type { SandboxSettings } from '../../schemas/sandbox.ts';
import { once } from '../collections.ts';
import { FatalError, Outage } from '../errors.ts';
import { connectDocker, connectPodman } from '../hosts/docker-engine.ts';
import { follow } from '../sandbox/docker-images.ts';
import { credentialsFor } from '../sandbox/registry.ts';
import { withSandbox } from '../sandbox/sandbox.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { loadTask } from '../tasks/library.ts';
import type { TaskRef } from '../tasks/task.ts';
import type { Rl } from './flags.ts';

const connect = ({ backend }: SandboxSettings): Promise<Docker> =>
  backend === 'podman' ? connectPodman() : connectDocker();

/** Whether the trainer's sandboxes run on the worker's own engine, which has the images that the worker builds. */
export const sharesEngine = ({ gpus }: StageContext, { open_instruct }: Rl): boolean =>
  gpus.launcher === 'local' && !open_instruct.setup && !('DOCKER_HOST' in gpus.env);

/** The worker's engine as a `DOCKER_HOST`. */
export async function engineAddress(sandbox: SandboxSettings): Promise<string> {
  const { socketPath, host, port } = (await connect(sandbox)).modem as {
    socketPath?: unknown;
    host?: string;
    port?: string;
  };
  return typeof socketPath === 'string' ? `unix://${socketPath}` : (process.env.DOCKER_HOST ?? `tcp://${host}:${port}`);
}

/** The trainer builds nothing. This gives the name that it finds a task's image under; undefined if the build fails. */
export function imageBuilder(stage: Rl, context: StageContext, { openSandbox, signal }: WorkContext) {
  const { image_repository: repo } = stage.open_instruct;
  const { store, generation, sandbox } = context;
  const engine = once(() => connect(sandbox));

  async function push(id: string, repo: string): Promise<string> {
    const tag = id.replace('sha256:', '');
    const name = `${repo}:${tag}`;
    await (await engine()).getImage(id).tag({ repo, tag });
    const authconfig = (await credentialsFor(name)) ?? { serveraddress: '' };
    await follow(await (await engine()).getImage(name).push({ authconfig, abortSignal: signal }));
    return name;
  }

  return async (ref: TaskRef): Promise<string | undefined> => {
    if (!repo && !sharesEngine(context, stage)) {
      throw new FatalError(
        `${ref.name} has a Dockerfile, and the GPU hosts can only pull images. Set open_instruct.image_repository.`,
      );
    }
    const task = { ...(await loadTask(store, ref)), generation };
    const id = await withSandbox(openSandbox(task, signal), signal, async ({ image }) => image).catch((error) => {
      if (!(error instanceof Outage && error.source === 'image')) throw error;
    });
    return id ? (repo ? push(id, repo) : id) : undefined;
  };
}
