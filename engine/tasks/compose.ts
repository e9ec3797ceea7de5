import { ComposeFile } from '../../schemas/compose.ts';
import { UsageError } from '../errors.ts';
import { violations } from '../recipe/validate.ts';
import { ComposeFolder } from './compose-folder.ts';
import { defineService, type ImageSource, LOG_FOLDERS, type Service } from './compose-service.ts';
import { interpolate, mapTexts, parseComposeYaml } from './compose-values.ts';
import type { TaskFile } from './files.ts';
import type { Env, Environment } from './task.ts';

/** The service in which the agent works. */
export const MAIN = 'main';

const FILE = 'docker-compose.yaml';
const MAX_SERVICES = 24;
const MAX_NETWORKS = 8;

/** Stands for the image of `main`, which has no name until it is built. */
const MAIN_IMAGE = 'tmax-main';

/** A Compose file that has been checked. Its variables are filled in for each episode. */
export interface Compose {
  /** The services' names, `main` among them. */
  services: string[];
  document: unknown;
  files: TaskFile[];
}

export interface Project {
  /** Each comes after those that it depends on. */
  services: (Service & { source: ImageSource })[];
  networks: { name: string; internal: boolean }[];
}

/** What the docker-compose.yaml in one of a task's folders asks for; undefined if there is none. */
export function defineCompose(allFiles: TaskFile[], folder: string): Compose | undefined {
  if (!allFiles.some(({ path }) => path === `${folder}/${FILE}`)) return undefined;
  const files = allFiles.filter(({ path }) => path.startsWith(`${folder}/`));
  const compose = { services: [], files, document: parseComposeYaml(new ComposeFolder(files, folder).text(FILE)) };
  // The recipe's variables are not known yet, so a required one is taken on trust.
  const { services } = resolve({ compose, folder, image: { context: '' }, env: {} }, {}, (name) => name);
  return { ...compose, services: services.map(({ name }) => name) };
}

type Surroundings = Pick<Environment, 'folder' | 'image' | 'env' | 'cpus' | 'memory_mb'> & { compose: Compose };

/** The services of one episode. The checks of `defineCompose` are made again, now with the variables' values. */
export const resolveCompose = (environment: Surroundings, allowed: Env): Project =>
  resolve(environment, allowed, (name) => {
    throw new UsageError(`needs the variable ${name}: set it, and name it in sandbox.allow_env`);
  });

function resolve(environment: Surroundings, allowed: Env, whenRequired: (name: string) => string): Project {
  return at(`${environment.folder}/${FILE}`, () => {
    const folder = new ComposeFolder(environment.compose.files, environment.folder);
    const dotEnv = folder.find('.env').kind === 'file' ? folder.env('.env') : {};
    const variables = { ...dotEnv, ...allowed, ...environment.env, ...harborVariables(environment) };
    const file = checked(mapTexts(environment.compose.document, (text) => interpolate(text, variables, whenRequired)));
    const given = Object.entries({ [MAIN]: {}, ...file.services });
    if (given.length > MAX_SERVICES) throw new UsageError(`has more than the limit of ${MAX_SERVICES} services`);
    const services = given.map(([name, service]) =>
      at(`services.${name}`, () => defineService(name, service, { file, folder, variables })),
    );
    const networks = [...new Set(services.flatMap((service) => Object.keys(service.networks)))];
    if (networks.length > MAX_NETWORKS) throw new UsageError(`has more than the limit of ${MAX_NETWORKS} networks`);

    const main = services[0] as Service;
    if (main.read_only) throw new UsageError('services.main.read_only: the tests could not be copied in');
    shareLogFolders(main, services);
    const mainSource = mainImage(main, environment, folder);
    return {
      services: inStartOrder(services).map((service) => {
        const source = service === main ? mainSource : sidecarImage(service, services, mainSource);
        return { ...service, source: { ...source, platform: service.platform ?? source.platform } };
      }),
      networks: networks.map((name) => ({ name, internal: file.networks?.[name]?.internal ?? false })),
    };
  });
}

function at<T>(place: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw error instanceof UsageError ? new UsageError(`${place}: ${error.message}`) : error;
  }
}

function checked(data: unknown): ComposeFile {
  const faults = violations(ComposeFile, data).map(({ path, message }) => {
    // A key that is not ours is most often Compose's own, and no misspelling.
    return `${path.join('.')} ${/^unknown key|is not accepted|^must be equal/.test(message) ? 'is not supported' : message}`;
  });
  if (faults.length > 0) throw new UsageError(faults.join('; '));
  return data as ComposeFile;
}

const harborVariables = ({ cpus, memory_mb }: Surroundings): Env => ({
  CONTEXT_DIR: '.',
  MAIN_IMAGE_NAME: MAIN_IMAGE,
  PREBUILT_IMAGE_NAME: MAIN_IMAGE,
  ...(cpus && { CPUS: `${cpus}` }),
  ...(memory_mb && { MEMORY: `${memory_mb}M` }),
  ...Object.fromEntries(
    Object.entries(LOG_FOLDERS).flatMap(([name, path]) =>
      ['HOST', 'ENV'].map((side) => [`${side}_${name}_PATH`, path]),
    ),
  ),
});

/** A log folder is a volume only if it is mounted somewhere other than its own place in `main`. */
function shareLogFolders(main: Service, services: Service[]): void {
  for (const path of Object.values(LOG_FOLDERS)) {
    const isOf = (mount: Service['mounts'][number]) => mount.type === 'volume' && mount.volume === path;
    main.mounts = main.mounts.filter((mount) => !(isOf(mount) && mount.target === path));
    if (services.some(({ mounts }) => mounts.some(isOf)))
      main.mounts.push({ type: 'volume', volume: path, target: path, read_only: false });
  }
}

function mainImage({ image, build, platform }: Service, environment: Surroundings, folder: ComposeFolder): ImageSource {
  const named = image && image !== MAIN_IMAGE ? { name: image } : undefined;
  if ('name' in environment.image) return { ...(named ? (build ?? named) : environment.image), platform };
  const ownFolder = { folder: environment.folder, context: environment.image.context };
  return { ...(build ?? (folder.find('Dockerfile').kind ? ownFolder : (named ?? ownFolder))), platform };
}

/** A name that one service gives to what it builds means that image to the others, and nothing to the engine. */
function sidecarImage({ name, image, build }: Service, services: Service[], main: ImageSource): ImageSource {
  if (build) return build;
  if (!image) throw new UsageError(`services.${name}: needs an image or a build`);
  if (image === MAIN_IMAGE || image === services[0]?.image) return main;
  return services.find((other) => other.image === image && other.build)?.build ?? { name: image };
}

function inStartOrder(services: Service[]): Service[] {
  const ordered = new Set<Service>();
  const visit = (name: string, waiting: string[]) => {
    const service = services.find((each) => each.name === name);
    if (!service) throw new UsageError(`services.${waiting.at(-1)}: there is no service "${name}"`);
    if (waiting.includes(name)) throw new UsageError(`services wait for each other: ${[...waiting, name].join(' > ')}`);
    if (ordered.has(service)) return;
    for (const dependency of service.depends_on) visit(dependency.service, [...waiting, name]);
    ordered.add(service);
  };
  for (const { name } of services) visit(name, []);
  return [...ordered];
}
