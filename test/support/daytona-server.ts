import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { finished } from 'node:stream/promises';
import { execa } from 'execa';
import { inject } from 'vitest';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { buildImage } from '../../engine/sandbox/docker-images.ts';

export const API_KEY = 'test-key';
const refusal = (statusCode, message) => Object.assign(new Error(message), { statusCode });

/**
 * The part of Daytona's API that the backend uses, after the clients that are generated from its OpenAPI documents.
 * Its sandboxes are containers on the local engine, and none has a network.
 */
export async function daytonaServer() {
  const docker = await connectDocker();
  const [snapshots, sandboxes, objects] = [new Map(), new Map(), new Map()];
  /** `fault` may throw a refusal for a request. `created` holds every request for a snapshot or a sandbox. */
  const self = { url: '', sandboxes, snapshots, created: [], fault: (_route) => {}, refusal, close };
  const find = (all, key) => {
    const found = [...all.values()].find(({ id, name }) => [id, name].includes(key));
    if (!found) throw refusal(404, `${key} not found`);
    return found;
  };

  async function build(snapshot) {
    const { dockerfileContent, contextHashes } = snapshot.buildInfo;
    const folder = await mkdtemp(join(inject('scratch'), 'context-'));
    for (const hash of contextHashes)
      await execa('tar', ['-xf', '-', '-C', folder], { input: objects.get(`org/${hash}/context.tar`) });
    await writeFile(join(folder, 'Dockerfile'), dockerfileContent);
    await buildImage(docker, { folder, dockerfile: 'Dockerfile', tag: snapshot.ref, network: 'none' });
  }

  async function describe(sandbox) {
    const { State } = await docker.getContainer(sandbox.id).inspect();
    const state = State.Running ? 'started' : 'stopped';
    return { ...sandbox, state, desiredState: state };
  }

  const routes = {
    'GET /api/object-storage/push-access': () => ({
      ...{ storageUrl: self.url, bucket: 'bucket', organizationId: 'org', region: 'local' },
      ...{ accessKey: 'access', secret: 'secret', sessionToken: 'token' },
    }),
    'GET /api/snapshots/*': (_, key) => find(snapshots, key),
    'DELETE /api/snapshots/*': (_, key) => snapshots.delete(find(snapshots, key).name) && {},
    'POST /api/snapshots': (body) => {
      if (snapshots.has(body.name)) throw refusal(409, 'Snapshot exists');
      self.created.push(body);
      const snapshot = { ...body, id: randomUUID(), ref: `daytona-test:${randomUUID()}`, state: 'building' };
      snapshots.set(body.name, snapshot);
      build(snapshot).then(
        () => Object.assign(snapshot, { state: 'active' }),
        (error) => Object.assign(snapshot, { state: 'build_failed', errorReason: error.message }),
      );
      return snapshot;
    },
    'POST /api/sandbox': async (body) => {
      const { state, ref, memory } = find(snapshots, body.snapshot);
      if (state !== 'active') throw refusal(400, `Snapshot is ${state}`);
      self.created.push(body);
      const container = await docker.createContainer({
        Image: ref,
        Entrypoint: ['bash', '-c', 'trap exit USR1; read -t 3600 <> <(:)'],
        HostConfig: { NetworkMode: 'none', Memory: memory * 2 ** 30, MemorySwap: memory * 2 ** 30 },
      });
      await container.start();
      const sandbox = { ...body, id: container.id, toolboxProxyUrl: `${self.url}/toolbox` };
      sandboxes.set(sandbox.id, sandbox);
      return describe(sandbox);
    },
    'GET /api/sandbox/*': (_, key) => describe(find(sandboxes, key)),
    'POST /api/sandbox/*/last-activity': (_, key) => find(sandboxes, key) && {},
    'DELETE /api/sandbox/*': async (_, key) => {
      const sandbox = find(sandboxes, key);
      sandboxes.delete(sandbox.id);
      await docker.getContainer(sandbox.id).remove({ force: true });
      return { ...sandbox, state: 'destroying', desiredState: 'destroyed' };
    },
    'POST /toolbox/*/process/execute': async ({ command, cwd, envs = {} }, key) => {
      const exec = await docker.getContainer(find(sandboxes, key).id).exec({
        ...{ Cmd: ['sh', '-c', command], WorkingDir: cwd, AttachStdout: true, AttachStderr: true },
        Env: Object.entries(envs).map(([name, value]) => `${name}=${value}`),
      });
      const [stream, output] = [await exec.start({}), new PassThrough()];
      docker.modem.demuxStream(stream, output, output);
      const [result] = await Promise.all([text(output), finished(stream).finally(() => output.end())]);
      let state = await exec.inspect();
      while (state.Running) state = await exec.inspect();
      return { exitCode: state.ExitCode, result };
    },
  };

  async function answer(request, response) {
    const { pathname } = new URL(request.url, self.url);
    const body = await buffer(request);
    if (pathname.startsWith('/bucket')) {
      if (request.method !== 'PUT') return response.end('<ListBucketResult></ListBucketResult>');
      objects.set(pathname.slice('/bucket/'.length), body);
      return response.end();
    }
    if (request.headers.authorization !== `Bearer ${API_KEY}`) throw refusal(401, 'Invalid credentials');
    for (const [route, handle] of Object.entries(routes)) {
      const match = new RegExp(`^${route.replace('*', '([^/]+)')}$`).exec(`${request.method} ${pathname}`);
      if (!match) continue;
      self.fault(route);
      return response.end(JSON.stringify(await handle(JSON.parse(`${body}` || '{}'), match[1])));
    }
    throw refusal(501, `${request.method} ${pathname} is not in the stand-in`);
  }

  async function close() {
    server.close().closeAllConnections();
    await Promise.allSettled([...sandboxes.keys()].map((id) => docker.getContainer(id).remove({ force: true })));
    await Promise.allSettled([...snapshots.values()].map(({ ref }) => docker.getImage(ref).remove()));
  }

  const server = createServer((request, response) => {
    response.setHeader('content-type', 'application/json');
    answer(request, response).catch(({ statusCode = 500, message }) =>
      response.writeHead(statusCode).end(JSON.stringify({ statusCode, message })),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  self.url = `http://127.0.0.1:${server.address().port}`;
  return self;
}
