import { lstat, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import dockerignore from '@balena/dockerignore';
import type Docker from 'dockerode';
import { ignoring, messageOf } from '../errors.ts';
import { archive } from '../tasks/archive.ts';
import { answer } from './docker-host.ts';
import { credentialsFor } from './registry.ts';

const LOG_TAIL_CHARS = 2000;
const TRACE_TAIL_LINES = 50;

export const findImage = (docker: Docker, name: string): Promise<Docker.ImageInspectInfo | undefined> =>
  answer(docker.getImage(name).inspect()).catch((error) =>
    error.statusCode === 404 ? undefined : Promise.reject(error),
  );

export async function pullImage(
  docker: Docker,
  name: string,
  { platform, signal }: { platform?: string; signal?: AbortSignal } = {},
): Promise<void> {
  // A broken login must not stop the pull of a public image.
  let loginFault = '';
  const authconfig = await credentialsFor(name).catch((error) => {
    loginFault = ` (tried without credentials, as ${messageOf(error)})`;
  });
  // The engine takes a tag or a digest, and the digest is what counts.
  const reference = name.replace(/:[^/:@]+@/, '@');
  try {
    await follow(await docker.pull(reference, { ...(platform && { platform }), authconfig, abortSignal: signal }));
  } catch (error) {
    // The engine's own status is 500 for nearly any answer of the registry's.
    throw new Error(
      messageOf(error)
        .replace(/^\(HTTP code \d+\).*? - /, '')
        .trim() + loginFault,
    );
  }
}

export interface Build {
  folder: string;
  dockerfile?: string;
  tag: string;
  network: string;
  args?: Record<string, string>;
  target?: string;
  platform?: string;
  buildkit?: boolean;
}

export async function buildImage(docker: Docker, build: Build, abortSignal?: AbortSignal): Promise<void> {
  const { folder, dockerfile = 'Dockerfile', target, platform } = build;
  // The client applies .dockerignore; the engine never reads it.
  const rules =
    (await readRules(join(folder, `${dockerfile}.dockerignore`))) ?? (await readRules(join(folder, '.dockerignore')));
  const ignored = dockerignore.default({ ignorecase: false }).add(rules ?? '');
  const context = await archive(folder, (path) => `${dockerfile}/`.startsWith(`${path}/`) || !ignored.ignores(path));
  const options = {
    t: build.tag,
    dockerfile,
    networkmode: build.network,
    buildargs: build.args ?? {},
    forcerm: true,
    ...(target && { target }),
    ...(platform && { platform }),
    // As a number, it keeps dockerode from opening a session, which only pulls need and an aborted build would leak.
    ...(build.buildkit && ({ version: 2 } as object)),
    abortSignal,
  };
  await follow(await docker.buildImage(context, options));
}

/** Never through a link, which could lead to a file of the host. */
const readRules = async (path: string) =>
  (await lstat(path).catch(ignoring('ENOENT')))?.isFile() ? readFile(path, 'utf8') : undefined;

/** The engine answers 200 at once, and reports a failure as a line of the stream. */
export async function follow(progress: NodeJS.ReadableStream): Promise<void> {
  let log = '';
  let trace: string[] = [];
  for await (const line of createInterface(progress as Readable)) {
    const { stream = '', id, error } = JSON.parse(line || '{}');
    log = (log + stream).slice(-LOG_TAIL_CHARS);
    if (id === 'moby.buildkit.trace') trace = [...trace.slice(-TRACE_TAIL_LINES), `${line}\n`];
    if (error) throw new Error(`${error}\n${log || (await decodeTrace(trace)).slice(-LOG_TAIL_CHARS)}`.trim());
  }
}

/** BuildKit's log is protobuf. dockerode reads that, but leaves what the steps printed in base64. */
async function decodeTrace(lines: string[]): Promise<string> {
  // Imported here, because `tmax plan` loads this file for the base image's name.
  const { followProgress } = (await import('dockerode')).default.prototype as unknown as Docker['modem'];
  const events = await new Promise<{ stream?: string }[]>((resolve) =>
    followProgress(Readable.from(lines), (_, all) => resolve(all ?? [])),
  );
  const decode = (text = '') => (/^[\w+/=]+\n$/.test(text) ? Buffer.from(text, 'base64').toString() : text);
  return events.map(({ stream }) => decode(stream)).join('');
}
