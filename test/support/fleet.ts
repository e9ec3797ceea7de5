import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { onTestFinished } from 'vitest';
import { startLocalServer } from '../../cli/temporal-server.ts';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';

/** A Temporal server, the plain `temporal` command for it, and workers that end with their test. */
export async function fleet() {
  const server = await startLocalServer();
  const binary = await temporalBinary();
  const temporal = (...args) => execa(binary, args, { env: { TEMPORAL_ADDRESS: server.address }, reject: false });
  const workflow = (command, id, ...args) => temporal('workflow', ...command.split(' '), '--workflow-id', id, ...args);
  return {
    ...server,
    temporal,
    workflow,
    start: (id, input) =>
      workflow(
        'start',
        id,
        '--type',
        'experiment',
        '--task-queue',
        'tmax',
        '--fail-existing',
        '--input',
        JSON.stringify(input),
      ),
    resultOf: async (id) => JSON.parse((await workflow('result', id, '--output', 'json')).stdout),

    startWorker(folder, ...args) {
      folder.env.TEMPORAL_ADDRESS ??= server.address;
      const worker = folder.tmax('worker', ...args);
      worker.said = '';
      worker.stderr.on('data', (chunk) => {
        worker.said += chunk;
      });
      onTestFinished(async () => {
        worker.kill();
        await worker;
      });
      return worker;
    },
  };
}

export const statusOf = async (folder, name = 'test') =>
  JSON.parse((await folder.tmax('status', name, '--json')).stdout);

/** The events of one kind that the stage `solved` has logged. */
export const logged = async (folder, kind, stage = 'solved') =>
  (await folder.events()).filter((event) => event.event === kind && event.stage === stage);

/** Holds each request to a model until the test lets it through. */
export function turnstile(script) {
  const waiting = [];
  const self = {
    waiting,
    isOpen: false,
    script: async (request) => {
      if (!self.isOpen) await new Promise((resolve) => waiting.push(resolve));
      return script(request);
    },
    release() {
      for (const resolve of waiting.splice(0)) resolve();
    },
    open() {
      self.isOpen = true;
      self.release();
    },
  };
  return self;
}

/** Mounts a disk of that many megabytes at `path`. It needs root. */
export async function smallDisk(path, size_mb) {
  await mkdir(path);
  await execa('mount', ['-t', 'tmpfs', '-o', `size=${size_mb}m`, 'none', path]);
  return { [Symbol.asyncDispose]: () => execa('umount', ['--lazy', path]) };
}

/** Fills a small disk, and returns what frees it again. */
export async function fillDisk(path) {
  const filler = join(path, 'filler');
  await execa('dd', ['if=/dev/zero', `of=${filler}`, 'bs=1M', 'count=256'], { reject: false });
  return () => rm(filler);
}
