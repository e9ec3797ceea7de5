import { once } from 'node:events';
import { chmod } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import type Docker from 'dockerode';
import { execa } from 'execa';
import getPort from 'get-port';
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from 'vitest';
import { follow } from '../../engine/sandbox/docker-images.ts';
import { built, composed, sandboxes } from '../support/docker-checks.ts';
import { install, startDocker, startPodman } from '../support/engines.ts';
import { BASE_IMAGE, eventually, project } from '../support/project.ts';

const LOGIN = { username: 'me', password: 'hunter2:with-colon' };

/** Debian's registry, with a password, behind a relay that counts requests and can fail them. */
async function startRegistry() {
  await install({ 'docker-registry': 'docker-registry', htpasswd: 'apache2-utils' });
  const folder = await project();
  const port = await getPort();
  await folder.write({
    htpasswd: (await execa('htpasswd', ['-nbB', LOGIN.username, LOGIN.password])).stdout,
    'config.yml': {
      version: 0.1,
      storage: { filesystem: { rootdirectory: `${folder.root}/data` } },
      http: { addr: `127.0.0.1:${port}`, relativeurls: true },
      auth: { htpasswd: { realm: 'test', path: `${folder.root}/htpasswd` } },
    },
  });
  const server = execa('docker-registry', ['serve', `${folder.root}/config.yml`], { reject: false, stdio: 'ignore' });
  await vi.waitFor(() => fetch(`http://127.0.0.1:${port}/v2/`), { timeout: 60_000 });

  const registry = { host: '', isDown: false, refused: 0, paths: [] };
  const relay = createServer((incoming, reply) => {
    const { method, url: path, headers } = incoming;
    if (registry.isDown) {
      registry.refused++;
      return reply.writeHead(503).end();
    }
    registry.paths.push(`${method} ${path}`);
    const relayed = request({ host: '127.0.0.1', port, method, path, headers }, (answer) =>
      answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
    );
    incoming.pipe(relayed.on('error', () => reply.destroy()));
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  registry.host = `127.0.0.1:${relay.address().port}`;
  afterAll(() => {
    relay.close();
    server.kill();
  });
  return registry;
}

const registry = await startRegistry();

async function logIn(config, files = {}) {
  const { root } = await project({
    'config.json': typeof config === 'string' ? config : JSON.stringify(config),
    ...files,
  });
  for (const name of Object.keys(files)) await chmod(`${root}/${name}`, 0o755);
  vi.stubEnv('DOCKER_CONFIG', root);
  vi.stubEnv('PATH', `${root}:${process.env.PATH}`);
}
const withPassword = (password) => ({ auths: { [registry.host]: { auth: btoa(`${LOGIN.username}:${password}`) } } });
const prebuilt = (name) => ({ 'task.toml': `[environment]\ndocker_image = "${name}"\nallow_internet = false\n` });
const failureOf = (opening) =>
  opening.then(
    () => expect.unreachable(),
    ({ source, message }) => `${source}: ${message}`,
  );

afterEach(() => {
  vi.unstubAllEnvs();
  Object.assign(registry, { isDown: false, refused: 0 });
});

describe.each([
  ['docker', () => startDocker()],
  ['podman', () => startPodman({ hostNetwork: true })],
])('%s', (product, startEngine) => {
  let docker: Docker;
  beforeAll(async () => {
    const engine = await startEngine();
    docker = engine.docker;
    return engine.stop;
  });

  async function commit(repo, origin) {
    const container = await docker.createContainer({ Image: BASE_IMAGE, Cmd: ['true'], Env: [`ORIGIN=${origin}`] });
    await container.commit({ repo, tag: '1' });
    await container.remove();
  }

  /** Leaves an image in the registry alone, whose variable ORIGIN is its name. */
  async function publish(name, folder = '') {
    const path = `${folder}${product}-${name}`;
    const tag = `${registry.host}/${path}:1`;
    await commit(`${registry.host}/${path}`, name);
    await follow(await docker.getImage(tag).push({ authconfig: { ...LOGIN, serveraddress: registry.host } }));
    await docker.getImage(tag).remove({ noprune: true });
    registry.paths = [];
    const downloads = () => registry.paths.filter((each) => each.startsWith(`GET /v2/${path}/blobs/`));
    return { tag, downloads };
  }

  test('an image is pulled once, with the login, for all the episodes and builds that ask together', async () => {
    const { tag, downloads } = await publish('shared');
    await logIn(withPassword(LOGIN.password));
    const { define, start } = await sandboxes(docker);
    const dockerfile = `ARG BASE=${tag}\nFROM $BASE AS first\nRUN touch /built\nFROM first\n`;
    const [pulled, made] = [await define(prebuilt(tag)), await define(built(dockerfile))];
    const builds = vi.spyOn(docker, 'buildImage');
    const imagePulls = vi.spyOn(docker, 'pull');
    const opened = await Promise.all([pulled, pulled, made, made].map((each) => start(each)));
    for (const { output } of opened) expect(await output('echo $ORIGIN')).toBe('shared\n');
    expect([imagePulls.mock.calls.length, builds.mock.calls.length]).toEqual([1, 1]);
    expect(downloads()).not.toEqual([]);
    expect(downloads()).toEqual([...new Set(downloads())]);
  });

  test('a credential helper serves a FROM line', async () => {
    const { tag } = await publish('helped');
    const answer = JSON.stringify({ Username: LOGIN.username, Secret: LOGIN.password });
    const helper = `#!/bin/sh\n[ "$1 $(cat)" = "get ${registry.host}" ] && echo '${answer}'`;
    await logIn({ credHelpers: { [registry.host]: 'test' } }, { 'docker-credential-test': helper });
    const { open } = await sandboxes(docker);
    expect(await (await open(built(`FROM ${tag}\nRUN true\n`))).output('echo $ORIGIN')).toBe('helped\n');
  });

  test("Docker Hub's images come from the mirror, for a task and for a FROM line", async () => {
    await publish('direct', 'hub/library/');
    await publish('base', 'hub/someone/');
    await logIn(withPassword(LOGIN.password));
    const { open } = await sandboxes(docker);
    const settings = { registry_mirror: `${registry.host}/hub` };
    const direct = await open(prebuilt(`${product}-direct:1`), settings);
    const based = await open(built(`FROM someone/${product}-base:1\nRUN true\n`), settings);
    expect([await direct.output('echo $ORIGIN'), await based.output('echo $ORIGIN')]).toEqual(['direct\n', 'base\n']);
  });

  test('a store pulls the image that it first meant, after the tag has moved', async () => {
    const { tag } = await publish('moving');
    await logIn(withPassword(LOGIN.password));
    const { open, reconnect } = await sandboxes(docker);
    const { sandbox } = await open(prebuilt(tag));
    await sandbox.close();
    await docker.getImage(sandbox.image).remove({ force: true, noprune: true });
    await publish('moving');
    await reconnect();
    expect((await open(prebuilt(tag))).sandbox.image).toBe(sandbox.image);
  });

  test('a local tag that has moved, or an image that is gone, is an error until the run is fresh', async () => {
    const { define, start, reconnect } = await sandboxes(docker);
    const repo = `${registry.host}/never-pushed`;
    const defined = await define(prebuilt(`${repo}:1`));
    const changed = { name: 'FatalError', message: expect.stringContaining('--fresh') };
    await logIn(withPassword(LOGIN.password));
    await commit(repo, 'first');
    const { sandbox } = await start(defined);
    await sandbox.close();

    await commit(repo, 'second');
    await reconnect();
    await expect(start(defined)).rejects.toMatchObject(changed);
    const fresh = await start({ ...defined, generation: 'next' });
    expect(await fresh.output('echo $ORIGIN')).toBe('second\n');
    await fresh.sandbox.close();

    for (const id of [sandbox.image, fresh.sandbox.image]) await docker.getImage(id).remove({ noprune: true });
    await reconnect();
    await expect(start(defined)).rejects.toMatchObject(changed);
  });

  test('a bad login fails with its cause and without its secret', async () => {
    const { tag } = await publish('locked');
    for (const [config, cause] of [
      [withPassword('wrong-secret'), /unauthorized|authentication required/],
      ['{"auths": wrong-secret', /config.json is not JSON/],
      [{ credsStore: 'absent' }, /docker-credential-absent failed \(ENOENT\)/],
    ]) {
      await logIn(config);
      const pulls = vi.spyOn(docker, 'pull').mockClear();
      const failure = await failureOf((await sandboxes(docker)).open(prebuilt(tag)));
      expect(pulls, 'it is not tried again').toHaveBeenCalledOnce();
      expect(failure).toMatch(/^image: The image cannot be pulled/);
      expect(failure).toMatch(cause);
      expect(failure).not.toMatch(new RegExp(`wrong-sec|${btoa('me:wrong-secret')}`));
    }
  });

  test('a registry that is down is asked again at once, and a missing image is not', async () => {
    const { tag } = await publish('flaky');
    await logIn(withPassword(LOGIN.password));
    const { open } = await sandboxes(docker);
    registry.isDown = true;
    expect(await failureOf(open(prebuilt(tag)))).toContain('503');
    registry.refused = 0;
    const opening = open(prebuilt(tag));
    await eventually(() => registry.refused).toBeGreaterThan(0);
    registry.isDown = false;
    expect(await (await opening).output('echo $ORIGIN')).toBe('flaky\n');

    const missing = prebuilt(`${registry.host}/missing:1`);
    expect(await failureOf(open(missing))).toMatch(/not found|unknown/);
    registry.paths = [];
    await failureOf(open(missing));
    expect(registry.paths).toEqual([]);
  });

  test("BuildKit's syntax builds, or fails with its cause", async () => {
    const { open } = await sandboxes(docker);
    const from = `FROM ${BASE_IMAGE}\n`;
    const flags = `${from}COPY --chmod=750 note /note\nRUN --mount=type=bind,source=note,target=/seen cp /seen /copy\n`;
    const { output } = await open(built(flags, { 'environment/note': 'hello' }));
    expect(await output('stat -c %a /note; cat /copy')).toBe('750\nhello');
    const failing = `${from}RUN --mount=type=tmpfs,target=/t echo the cause $((6 * 7)); exit 3\n`;
    expect(await failureOf(open(built(failing)))).toContain('the cause 42');

    const hereDocument = () => open(built(`${from}RUN cat >/made <<EOF\nby a here-document\nEOF\n`));
    const [major, minor] = (await docker.version()).Version.split('.').map(Number);
    if (product === 'docker' ? major >= 23 : major * 100 + minor >= 408)
      expect(await (await hereDocument()).output('cat /made')).toBe('by a here-document\n');
    else expect(await failureOf(hereDocument())).toMatch(/here-documents, which need (Docker 23|Podman 4.8) or later/);
  });

  test("a sidecar is built with its own Dockerfile, arguments and target, and has its image's health check", async () => {
    const { open } = await sandboxes(docker);
    const build = { context: 'side', dockerfile: 'in/Other', args: { WORD: 'given' }, target: 'wanted' };
    const dockerfile = `FROM ${BASE_IMAGE} AS wanted\nARG WORD\nRUN echo $WORD >/word
HEALTHCHECK --interval=1s CMD touch /checked\nCMD ["sleep", "999"]\nFROM wanted\nRUN false\n`;
    const services = { main: { network_mode: 'none' }, side: { build, network_mode: 'none' } };
    const { output } = await open(composed({ services }, { 'environment/side/in/Other': dockerfile }));
    expect(await output('cat /word; ls /checked', 'side')).toBe('given\n/checked\n');
  });
});
