import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { lookup } from '../collections.ts';
import { ignoring } from '../errors.ts';

const HUB = 'docker.io';
/** The name under which `docker login` keeps Docker Hub's credentials. */
const HUB_SERVER = 'https://index.docker.io/v1/';
const HELPER_TIMEOUT_MS = 30_000;

const canonical = (host: string) => (/^(index|registry-1)\.docker\.io$/.test(host) ? HUB : host);

/** An image's name as a registry and the rest, with Docker Hub's abbreviations written out. */
export function splitImageName(name: string): { registry: string; path: string } {
  const [, host = HUB, path = name] = /^(localhost|[^/]*[.:][^/]*)\/(.+)$/.exec(name) ?? [];
  const registry = canonical(host);
  return { registry, path: registry === HUB && !path.includes('/') ? `library/${path}` : path };
}

/** An image's name, less its tag and digest. */
export const repository = (name: string): string => name.replace(/(:[^/:@]+)?(@.*)?$/, '');

/** Where a mirror keeps an image; undefined unless it is from Docker Hub. */
export function mirroredName(name: string, mirror?: string): string | undefined {
  const { registry, path } = splitImageName(name);
  return mirror && registry === HUB ? `${mirror.replace(/\/$/, '')}/${path}` : undefined;
}

export interface Credentials {
  serveraddress: string;
  username?: string;
  password?: string;
  identitytoken?: string;
}

interface LoginFile {
  auths?: Record<string, { auth?: string } & Omit<Credentials, 'serveraddress'>>;
  credHelpers?: Record<string, string>;
  credsStore?: string;
}

/** Where `docker login` and `podman login` write. */
function loginFiles(): string[] {
  const { REGISTRY_AUTH_FILE, DOCKER_CONFIG, XDG_RUNTIME_DIR } = process.env;
  return [
    REGISTRY_AUTH_FILE,
    join(DOCKER_CONFIG || join(homedir(), '.docker'), 'config.json'),
    XDG_RUNTIME_DIR ? join(XDG_RUNTIME_DIR, 'containers/auth.json') : `/run/containers/${process.getuid?.()}/auth.json`,
    join(homedir(), '.config/containers/auth.json'),
  ].flatMap((path) => path || []);
}

/** The user's credentials for the registry of one image, and for no other. No error quotes what it read. */
export async function credentialsFor(image: string): Promise<Credentials | undefined> {
  const { registry } = splitImageName(image);
  const serveraddress = registry === HUB ? HUB_SERVER : registry;
  const entryIn = <T>(entries: Record<string, T> = {}) =>
    lookup(entries, serveraddress) ??
    Object.entries(entries).find(
      ([key]) => canonical(key.replace(/^https?:\/\/|\/v[12]\/?$|\/$/g, '')) === registry,
    )?.[1];

  for (const path of loginFiles()) {
    const text = await readFile(path, 'utf8').catch(ignoring('ENOENT', 'EACCES'));
    const { auths, credHelpers, credsStore } = parseSecret<LoginFile>(text || '{}', path);
    const helper = entryIn(credHelpers) ?? credsStore;
    const fromHelper = helper && (await askHelper(helper, serveraddress));
    if (fromHelper) return fromHelper;
    const { auth, identitytoken, ...plain } = entryIn(auths) ?? {};
    const decoded = Buffer.from(auth ?? '', 'base64').toString();
    const [username, password] = auth ? decoded.split(/:(.*)/s) : [plain.username, plain.password];
    if (password || identitytoken) return { serveraddress, username, password, identitytoken };
  }
  return undefined;
}

async function askHelper(name: string, serveraddress: string): Promise<Credentials | undefined> {
  const { execa } = await import('execa');
  const program = `docker-credential-${name}`;
  const { failed, stdout, code, exitCode } = await execa(program, ['get'], {
    input: serveraddress,
    timeout: HELPER_TIMEOUT_MS,
    reject: false,
  });
  if (failed && stdout?.includes('credentials not found')) return undefined;
  if (failed) throw new Error(`${program} failed (${code ?? exitCode ?? 'it timed out'})`);
  const { Username, Secret } = parseSecret<Record<string, string>>(stdout, `the answer of ${program}`);
  if (!Secret) return undefined;
  return Username === '<token>'
    ? { serveraddress, identitytoken: Secret }
    : { serveraddress, username: Username, password: Secret };
}

function parseSecret<T>(text: string, source: string): T {
  try {
    return { ...JSON.parse(text) };
  } catch {
    throw new Error(`${source} is not JSON`);
  }
}
