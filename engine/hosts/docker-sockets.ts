import { hash } from 'node:crypto';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { readJson } from '../store/store.ts';

export const SYSTEM_SOCKET = '/var/run/docker.sock';

/** The socket of the docker command's current context. Undefined if it has none, or one on another host. */
export async function contextSocket(): Promise<string | undefined> {
  const folder = process.env.DOCKER_CONFIG || join(homedir(), '.docker');
  const read = <T>(...path: string[]) => readJson<T>(join(folder, ...path)).catch(() => undefined);
  const name = process.env.DOCKER_CONTEXT || (await read<{ currentContext?: string }>('config.json'))?.currentContext;
  if (!name) return undefined;
  if (name === 'default') return SYSTEM_SOCKET;
  type Context = { Endpoints?: { docker?: { Host?: string } } };
  const context = await read<Context>('contexts', 'meta', hash('sha256', name), 'meta.json');
  return /^unix:\/\/(.+)/.exec(context?.Endpoints?.docker?.Host ?? '')?.[1];
}

/** Where engines listen. One that the user runs comes before the system's. */
export function usualSockets(): string[] {
  const { COLIMA_HOME, XDG_CONFIG_HOME, XDG_RUNTIME_DIR } = process.env;
  const home = (path: string) => join(homedir(), path);
  const desktop = [home('.docker/run'), home('.docker/desktop')];
  const colima = [COLIMA_HOME, home('.colima'), join(XDG_CONFIG_HOME || home('.config'), 'colima')];
  const folders = [
    ...desktop,
    ...colima.map((folder) => folder && join(folder, 'default')),
    home('.orbstack/run'),
    // Rootless Docker.
    XDG_RUNTIME_DIR,
  ];
  return [...folders.flatMap((folder) => (folder ? [join(folder, 'docker.sock')] : [])), SYSTEM_SOCKET];
}
