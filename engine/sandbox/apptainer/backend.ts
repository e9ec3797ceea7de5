import { randomUUID } from 'node:crypto';
import { access, constants } from 'node:fs/promises';
import { Outage } from '../../errors.ts';
import { run } from '../../hosts/commands.ts';
import { exists, type Store } from '../../store/store.ts';
import { isRootUser } from '../accounts.ts';
import { ImageMemo } from '../image-memo.ts';
import { type Backend, hasNetwork } from '../sandbox.ts';
import { type Host, inspectHost, needsUsers } from './host.ts';
import { type Image, Images } from './images.ts';
import { ApptainerSandbox } from './sandbox.ts';

const TUNNEL = '/dev/net/tun';

/** One worker's sandboxes on a machine with no daemon and no root. */
export async function connectApptainerBackend(store: Store): Promise<Backend> {
  const host = await inspectHost();
  await reap(host);
  const images = new Images(host, store);
  const memo = new ImageMemo<Image>();
  const hasTunnel = await access(TUNNEL, constants.R_OK | constants.W_OK).then(
    () => true,
    () => false,
  );

  const refuseOthers = (name: string, users: (string | undefined)[]) => {
    const user = users.find((user = '') => !isRootUser(user));
    if (user && !host.hasUsers) throw needsUsers(`The task ${name} runs as "${user}"`);
  };
  const check: Backend['check'] = (task, settings) => {
    const { name, environment, steps } = task;
    if (environment.compose)
      throw new Outage('task', `The task ${name} uses Compose, which Apptainer cannot run. Use docker or podman.`);
    if (hasNetwork(task, settings) && !hasTunnel) {
      throw new Outage(
        'task',
        `The task ${name} asks for the internet, and a private network needs ${TUNNEL}, which you cannot open. ` +
          'Ask an administrator, or set sandbox.network to none.',
      );
    }
    refuseOthers(
      name,
      steps.flatMap(({ agent, verifier }) => [agent.user, verifier.user]),
    );
  };

  return {
    check,
    async open(task, settings) {
      const { name, environment } = task;
      check(task, settings);
      const image = await memo.get(task, settings, (timeout) => images.prepare(task, settings, timeout));
      refuseOthers(name, [image.config.User]);
      return ApptainerSandbox.start(host, {
        name: `tmax-${process.pid}-${randomUUID()}`,
        image,
        network: hasNetwork(task, settings),
        workdir: environment.workdir,
        env: environment.env,
        memory_mb: environment.memory_mb ?? settings.memory_mb,
        storage_mb: environment.storage_mb ?? settings.storage_mb,
        max_processes: settings.max_processes,
      });
    },
  };
}

/** A sandbox removes its own layer, unless it was killed together with its worker, as at the end of a batch job. */
async function reap({ storage, env }: Host): Promise<void> {
  const names = await run('buildah', [...storage, 'containers', '--format={{.ContainerName}}'], { env });
  for (const [name, pid] of names.matchAll(/^tmax-(\d+)-\S+/gm)) {
    // Another worker may be removing it too.
    if (!(await exists(`/proc/${pid}`))) await run('buildah', [...storage, 'rm', name], { env }).catch(() => {});
  }
}
