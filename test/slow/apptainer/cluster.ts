import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { inspectHost } from '../../../engine/sandbox/apptainer/host.ts';
import { project, solving, task } from '../../support/project.ts';
import { registry } from '../../support/registry.ts';

export const mirror = await registry(join(process.env.BASE, 'debian.tar'));
await mkdir(join(process.env.HOME, '.docker'));
await writeFile(join(process.env.HOME, '.docker', 'config.json'), mirror.dockerConfig);

export const sandbox = { backend: 'apptainer', concurrency: 3, registry_mirror: mirror.host };

/** A task with no prebuilt image. It has the internet, as Harbor's tasks do unless they say otherwise. */
export const built = (name, dockerfile, { toml = '', files = {}, ...options } = {}) =>
  task(name, { ...options, files: { 'task.toml': toml, 'environment/Dockerfile': dockerfile, ...files } });

export const solvedBy = (harness, tasks, attempts = 1) =>
  project({ ...tasks, ...solving(undefined, { harness, attempts }, { sandbox }) });

/** The processes of sandboxes and builds, which are all in a user namespace, and the writable layers. */
export async function leftovers() {
  const { storage, env } = await inspectHost();
  const layers = await execa('buildah', [...storage, 'containers', '--quiet'], { env, lines: true });
  const { stdout } = await execa('ps', ['-Aww', '-o', 'uid=,userns=,stat=,args='], { lines: true });
  const rows = stdout.map((row) => row.trim().split(/\s+/));
  const [, own] = rows.find(([uid, , , program]) => Number(uid) === process.getuid() && program === 'ps');
  const mine = (uid) => Number(uid) === process.getuid() || (uid >= 500_000 && uid < 565_536);
  const processes = rows.filter(
    ([uid, namespace, state, program]) =>
      mine(uid) && !state.startsWith('Z') && (namespace !== own || /^(slirp4netns|buildah|cat)$/.test(program)),
  );
  return [...layers.stdout, ...processes.map((row) => row.join(' '))];
}
