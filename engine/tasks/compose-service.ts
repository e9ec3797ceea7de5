import { posix } from 'node:path';
import type { ComposeFile, ComposeService } from '../../schemas/compose.ts';
import { UsageError } from '../errors.ts';
import type { ComposeFolder } from './compose-folder.ts';
import { pairs, quantity, seconds, words } from './compose-values.ts';
import type { Env } from './task.ts';

export interface BuildSource {
  /** The build context's path in the task, and its digest. */
  folder: string;
  context: string;
  dockerfile?: string;
  args?: Env;
  target?: string;
}

export type ImageSource = ({ name: string } | BuildSource) & { platform?: string };

/** `volume` is a name within the episode, and `copy` is a path in the task. */
export type Mount = { target: string; read_only: boolean } & (
  | { type: 'volume'; volume: string; copy?: string }
  | { type: 'file'; copy: string }
  | { type: 'tmpfs'; options: string }
);

export type Service = ReturnType<typeof defineService>;

/** Harbor shares these folders of the agent's container with any service that mounts them. */
export const LOG_FOLDERS = { AGENT_LOGS: '/logs/agent', VERIFIER_LOGS: '/logs/verifier', ARTIFACTS: '/logs/artifacts' };

/** Docker's defaults, and those that act only within the container's own namespaces. */
const CAPABILITIES = `AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID
  SETPCAP SETUID SYS_CHROOT IPC_LOCK NET_ADMIN SYS_PTRACE`.split(/\s+/);

interface Context {
  file: ComposeFile;
  folder: ComposeFolder;
  variables: Env;
}

/** One service, with one spelling for everything. */
export function defineService(name: string, given: ComposeService, context: Context) {
  const { folder, variables } = context;
  const limits = given.deploy?.resources?.limits;
  const extra_hosts = pairs(given.extra_hosts, {}, /[=:](.*)/s);
  const sysctls = pairs(given.sysctls);
  const [reachesHost] = [
    ...(given.cap_add ?? []).filter((each) => !CAPABILITIES.includes(each.toUpperCase().replace(/^CAP_/, ''))),
    ...Object.values(extra_hosts).filter((address) => address === 'host-gateway'),
    ...Object.keys(sysctls).filter((key) => !key.startsWith('net.')),
  ];
  if (reachesHost) throw new UsageError(`${reachesHost} reaches the host`);
  const networkOf = /^service:(.+)/.exec(given.network_mode ?? '')?.[1];
  const envFiles = [given.env_file ?? []].flat().map((path) => folder.env(path));
  return {
    name,
    image: given.image || undefined,
    build: given.build === undefined ? undefined : defineBuild(given.build, context),
    platform: given.platform,
    command: words(given.command),
    entrypoint: words(given.entrypoint),
    env: Object.assign({}, ...envFiles, pairs(given.environment, variables)) as Env,
    user: given.user?.toString(),
    workdir: given.working_dir,
    depends_on: defineDependencies(given, networkOf),
    healthcheck: defineHealthcheck(given.healthcheck),
    mounts: [
      ...(given.volumes ?? []).map((mount, index) => defineMount(mount, `${name}/${index}`, context)),
      ...[given.tmpfs ?? []].flat().map((line): Mount => {
        const [target = '', options = ''] = line.split(':');
        return { type: 'tmpfs', target, options, read_only: false };
      }),
    ],
    network_mode: given.network_mode,
    network_of: networkOf,
    networks: defineNetworks(name, given, context.file),
    cpus: quantity(limits?.cpus ?? given.cpus),
    memory_bytes: quantity(limits?.memory ?? given.mem_limit),
    max_processes: quantity(limits?.pids ?? given.pids_limit),
    shm_bytes: quantity(given.shm_size),
    dns: [given.dns ?? []].flat(),
    extra_hosts,
    sysctls,
    hostname: given.hostname,
    cap_add: given.cap_add,
    cap_drop: given.cap_drop,
    restart: given.restart,
    init: given.init,
    tty: given.tty,
    stdin_open: given.stdin_open,
    read_only: given.read_only,
  };
}

function defineBuild(build: NonNullable<ComposeService['build']>, { folder, variables }: Context): BuildSource {
  const given: Exclude<typeof build, string> = typeof build === 'string' ? { context: build } : build;
  const { context = '.', dockerfile = 'Dockerfile', args, target } = given;
  const path = folder.require('folder', context);
  const relative = posix.relative(path, folder.require('file', context, dockerfile));
  if (relative.startsWith('../')) throw new UsageError(`${dockerfile} is outside its build context`);
  return { folder: path, context: folder.digest(path), dockerfile: relative, args: pairs(args, variables), target };
}

function defineDependencies({ depends_on = [], links = [] }: ComposeService, networkOf?: string) {
  const started = [
    ...links.map((link) => link.replace(/:.*/, '')),
    ...(networkOf ? [networkOf] : []),
    ...(Array.isArray(depends_on) ? depends_on : []),
  ];
  const conditional = Array.isArray(depends_on) ? [] : Object.entries(depends_on);
  return [
    ...started.map((service) => ({ service, condition: 'service_started' as const })),
    ...conditional.map(([service, { condition = 'service_started' }]) => ({ service, condition })),
  ];
}

function defineHealthcheck(given: ComposeService['healthcheck'] = {}) {
  const test = given.disable ? ['NONE'] : typeof given.test === 'string' ? ['CMD-SHELL', given.test] : given.test;
  if (test && !['NONE', 'CMD', 'CMD-SHELL'].includes(test[0] ?? ''))
    throw new UsageError('healthcheck.test must start with CMD, CMD-SHELL or NONE');
  return {
    test,
    interval_s: seconds(given.interval),
    timeout_s: seconds(given.timeout),
    start_period_s: seconds(given.start_period),
    start_interval_s: seconds(given.start_interval),
    retries: quantity(given.retries),
  };
}

function defineMount(given: NonNullable<ComposeService['volumes']>[number], place: string, context: Context): Mount {
  const { type, source, target = '', read_only = false } = typeof given === 'string' ? parseMount(given) : given;
  if (!/^\/[^:]*$/.test(target))
    throw new UsageError(`the mount point "${target}" is not an absolute path without ":"`);
  const at = { target: posix.resolve(target), read_only };
  if (type === 'tmpfs') return { ...at, type, options: '' };
  if (source === undefined) return { ...at, type: 'volume', volume: place };
  if (Object.values(LOG_FOLDERS).includes(source)) return { ...at, type: 'volume', volume: source };
  if (type !== 'bind' && /^\w/.test(source)) {
    if (!Object.hasOwn(context.file.volumes ?? {}, source)) throw new UsageError(`there is no volume "${source}"`);
    return { ...at, type: 'volume', volume: source };
  }
  const { path, kind } = context.folder.find(source);
  if (kind === 'file') return { ...at, type: 'file', copy: path };
  return { ...at, type: 'volume', volume: `./${path}`, copy: kind && path };
}

function parseMount(line: string): { type?: undefined; source?: string; target?: string; read_only?: boolean } {
  const [source, target, mode = 'rw'] = line.split(':');
  if (target === undefined) return { target: source };
  if (source === '') throw new UsageError(`the mount at ${target} has no source; is a variable not set?`);
  const options = mode.split(',');
  const unknown = options.find((option) => !/^(ro|rw|z|Z|cached|delegated|consistent)$/.test(option));
  if (unknown !== undefined) throw new UsageError(`the mount option "${unknown}" is not supported`);
  return { source, target, read_only: options.includes('ro') };
}

/** The names that a service answers to on each of its networks. */
function defineNetworks(name: string, given: ComposeService, file: ComposeFile): Record<string, string[]> {
  if (given.network_mode && given.networks) throw new UsageError('has both network_mode and networks');
  if (given.network_mode) return {};
  const { networks = [], container_name, hostname } = given;
  const joined = Array.isArray(networks)
    ? networks.map((network) => [network, null] as const)
    : Object.entries(networks);
  const linked = Object.values(file.services ?? {})
    .flatMap(({ links = [] }) => links)
    .flatMap((link) => (link.startsWith(`${name}:`) ? [link.slice(name.length + 1)] : []));
  const names = [name, container_name, hostname, ...linked].flatMap((each) => each || []);
  return Object.fromEntries(
    (joined.length > 0 ? joined : [['default', null] as const]).map(([network, options]) => {
      if (network !== 'default' && !Object.hasOwn(file.networks ?? {}, network))
        throw new UsageError(`there is no network "${network}"`);
      return [network, [...new Set([...names, ...(options?.aliases ?? [])])]];
    }),
  );
}
