import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import dockerignore from '@balena/dockerignore';
import type Docker from 'dockerode';
import { ignoring } from '../errors.ts';
import { archive } from '../tasks/archive.ts';

const LOG_TAIL_CHARS = 2000;

export const findImage = (docker: Docker, name: string): Promise<Docker.ImageInspectInfo | undefined> =>
  docker
    .getImage(name)
    .inspect()
    .catch((error) => (error.statusCode === 404 ? undefined : Promise.reject(error)));

export async function pullImage(docker: Docker, name: string, abortSignal?: AbortSignal): Promise<void> {
  await follow(await docker.pull(name, { abortSignal }));
}

export interface Build {
  folder: string;
  tag: string;
  network: string;
  args?: Record<string, string>;
}

export async function buildImage(docker: Docker, { folder, tag, network, args }: Build, abortSignal?: AbortSignal) {
  // The client applies .dockerignore; the engine never reads it.
  const rules = await readFile(join(folder, '.dockerignore'), 'utf8').catch(ignoring('ENOENT'));
  const ignored = dockerignore.default({ ignorecase: false }).add(rules ?? '');
  const context = await archive(folder, (path) => path === 'Dockerfile' || !ignored.ignores(path));
  const options = { t: tag, networkmode: network, buildargs: args ?? {}, forcerm: true, abortSignal };
  await follow(await docker.buildImage(context, options));
}

/** The engine answers 200 at once, and reports a failure as a line of the stream. */
export async function follow(progress: NodeJS.ReadableStream): Promise<void> {
  let log = '';
  for await (const line of createInterface(progress as Readable)) {
    const { stream = '', error } = JSON.parse(line || '{}');
    log = (log + stream).slice(-LOG_TAIL_CHARS);
    if (error) throw new Error(`${error}\n${log}`.trim());
  }
}
