import { stringify } from 'yaml';
import { isRecord, lookup } from '../collections.ts';
import { UsageError } from '../errors.ts';
import { MAIN } from './compose.ts';
import { isIdle, mapTexts, parseComposeYaml } from './compose-values.ts';

type Service = Record<string, unknown>;

/** What Terminal-Bench's variables become, where they are more than boilerplate. */
const VARIABLES: Record<string, string> = {
  T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME: '${MAIN_IMAGE_NAME}',
  T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME: MAIN,
  T_BENCH_TASK_DOCKER_NAME_PREFIX: 'task',
  T_BENCH_TEST_DIR: '/tests',
  T_BENCH_CONTAINER_LOGS_PATH: '/logs',
  T_BENCH_CONTAINER_AGENT_LOGS_PATH: '/logs/agent',
};

const BOILERPLATE = /^(TEST_DIR=\$\{T_BENCH_TEST_DIR\}$|\$\{T_BENCH_TASK_(AGENT_)?LOGS_PATH\}:)/;

/** A Terminal-Bench 1 task's docker-compose.yaml in Harbor's terms; undefined if its Dockerfile says it all. */
export function fromTerminalBenchCompose(text: string): string | undefined {
  const { version: _, services, ...rest } = parseComposeYaml(text);
  const all = Object.entries(isRecord(services) ? services : {}).map(([name, service]): [string, Service] => [
    name,
    isRecord(service) ? service : {},
  ]);
  // Terminal-Bench finds the agent's container by its name, whatever the service is called.
  const [client] =
    all.find(([, { container_name }]) =>
      String(container_name).includes('T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME'),
    ) ??
    all.find(([name]) => name === 'client') ??
    [];
  if (!client) throw new UsageError('docker-compose.yaml has no "client" service');
  const rename = (name: string) => (name === client ? MAIN : name === MAIN ? `${MAIN}-sidecar` : name);

  const converted = all.map(([name, service]): [string, Service] => {
    const own = withoutBoilerplate(name === client ? withoutMainDefaults(service) : service);
    // The others still reach a renamed service by its old name.
    if (all.length > 1 && rename(name) !== name) own.container_name ??= name;
    return [rename(name), withReferences(own, rename)];
  });
  if (converted.length === 1 && Object.keys(converted[0]?.[1] ?? {}).length === 0) return undefined;
  return stringify(
    mapTexts({ services: Object.fromEntries(converted), ...rest }, (value) =>
      value.replace(/\$\{(T_BENCH_\w+)(:?-[^${}]*)?\}/g, (whole, name) => lookup(VARIABLES, name) ?? whole),
    ),
  );
}

function withoutMainDefaults({ container_name: _, ...service }: Service): Service {
  const { build, image, command } = service;
  const { context = '.', dockerfile = 'Dockerfile', ...more } = isRecord(build) ? build : { context: build };
  if (/^\.\/?$/.test(String(context)) && dockerfile === 'Dockerfile' && Object.keys(more).length === 0)
    delete service.build;
  if (String(image).includes('T_BENCH_')) delete service.image;
  if (isIdle([command].flat().map(String))) delete service.command;
  return service;
}

function withoutBoilerplate(service: Service): Service {
  const kept = { ...service };
  for (const key of ['environment', 'volumes']) {
    const value = kept[key];
    const left = Array.isArray(value)
      ? value.filter((item) => !BOILERPLATE.test(String(item)))
      : Object.fromEntries(Object.entries(value ?? {}).filter((pair) => !BOILERPLATE.test(pair.join('='))));
    if (Object.keys(left).length > 0) kept[key] = left;
    else delete kept[key];
  }
  return kept;
}

function withReferences(service: Service, rename: (name: string) => string): Service {
  const { depends_on, links, network_mode } = service;
  const renamed = { ...service };
  if (Array.isArray(depends_on)) renamed.depends_on = depends_on.map(rename);
  else if (isRecord(depends_on))
    renamed.depends_on = Object.fromEntries(Object.entries(depends_on).map(([name, how]) => [rename(name), how]));
  if (Array.isArray(links)) renamed.links = links.map((link) => String(link).replace(/^[^:]+/, rename));
  if (typeof network_mode === 'string') renamed.network_mode = network_mode.replace(/(?<=^service:).+/, rename);
  return renamed;
}
