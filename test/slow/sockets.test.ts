import { hash } from 'node:crypto';
import { once } from 'node:events';
import { mkdir } from 'node:fs/promises';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { expect, onTestFinished, test } from 'vitest';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';
import { MAIN, project } from '../support/project.ts';

/** What `tmax setup` says of containers, in a home folder where stand-in engines listen at `sockets`. */
async function setUpWith(sockets, variables = {}, context = undefined) {
  const { root, write } = await project();
  for (const socket of sockets) {
    const engine = createServer((_, response) => response.end('{"Version":"0.0","RepoTags":["base"]}'));
    await mkdir(dirname(join(root, socket)), { recursive: true });
    await once(engine.listen(join(root, socket)), 'listening');
    onTestFinished(() => void engine.close());
  }
  if (context) {
    const meta = { Name: 'work', Endpoints: { docker: { Host: `unix://${join(root, context)}` } } };
    await write({
      '.docker/config.json': '{"currentContext":"work"}',
      [`.docker/contexts/meta/${hash('sha256', 'work')}/meta.json`]: JSON.stringify(meta),
    });
  }
  const own = Object.entries(variables).map(([name, value]) => [name, value.replace('~', root)]);
  const env = { HOME: root, PATH: dirname(await temporalBinary()), ...Object.fromEntries(own) };
  const options = { env, extendEnv: false, reject: false };
  const { stderr } = await execa(process.execPath, [MAIN, 'setup', '--no-learner'], options);
  return /^Containers: (.*)/m.exec(stderr)[1].replace(root, '~');
}

const foundAt = (socket) => `Docker 0.0 at unix://~/${socket}, with base`;

test.each([
  ['Docker Desktop on a Mac', '.docker/run/docker.sock', {}],
  ['Docker Desktop on Linux', '.docker/desktop/docker.sock', {}],
  ['Colima', '.colima/default/docker.sock', {}],
  ['Colima on Linux', '.config/colima/default/docker.sock', {}],
  ['Colima in its own home', 'vm/default/docker.sock', { COLIMA_HOME: '~/vm' }],
  ['OrbStack', '.orbstack/run/docker.sock', {}],
  ['rootless Docker', 'run/docker.sock', { XDG_RUNTIME_DIR: '~/run' }],
])('%s is found', async (_, socket, variables) => {
  expect(await setUpWith([socket], variables)).toBe(foundAt(socket));
});

test('the current context comes first, and one that is down is passed over unless a variable names it', async () => {
  const [usual, chosen] = ['.docker/run/docker.sock', 'work.sock'];
  expect(await setUpWith([usual, chosen], {}, chosen)).toBe(foundAt(chosen));
  expect(await setUpWith([usual], {}, chosen)).toBe(foundAt(usual));
  expect(await setUpWith([usual], { DOCKER_CONTEXT: 'work' }, chosen)).toContain('DOCKER_CONTEXT does not answer');
  expect(await setUpWith([usual], { DOCKER_CONTEXT: 'wrok' }, chosen)).toContain('names no context');
});
