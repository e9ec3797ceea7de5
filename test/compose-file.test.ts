import { execa } from 'execa';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { buildNeeds } from '../engine/sandbox/docker-build-needs.ts';
import { mirroredName } from '../engine/sandbox/registry.ts';
import { defineCompose, resolveCompose } from '../engine/tasks/compose.ts';
import { fromTerminalBenchCompose } from '../engine/tasks/compose-terminal-bench.ts';
import { interpolate, words } from '../engine/tasks/compose-values.ts';
import { shellQuote } from '../engine/text.ts';

const file = (path, text = '') => ({ path, type: 'text', text });
const define = (compose, more = []) =>
  defineCompose(
    [
      file('environment/docker-compose.yaml', typeof compose === 'string' ? compose : stringify(compose)),
      file('environment/Dockerfile'),
      file('tests/test.sh'),
      { path: 'environment/link', type: 'link', target: '../tests' },
      ...more,
    ],
    'environment',
  );
const resolve = (compose, allowed = {}) =>
  resolveCompose({ compose, folder: 'environment', image: { context: 'digest' }, env: {} }, allowed);
const side = (service, top = {}) => ({ services: { side: { image: 'x', ...service } }, ...top });

test.each([
  [side({ privileged: true }), 'services.side.privileged is not supported'],
  [side({ pid: 'host', devices: [] }), 'services.side.pid is not supported; services.side.devices is not supported'],
  [side({ network_mode: 'host' }), 'network_mode must be none, bridge or service:NAME'],
  [side({ cap_add: ['SYS_ADMIN'] }), 'SYS_ADMIN reaches the host'],
  [side({ extra_hosts: ['h:host-gateway'] }), 'host-gateway reaches the host'],
  [side({ sysctls: { 'kernel.x': 1 } }), 'kernel.x reaches the host'],
  [side({ volumes: ['/srv/data:/data'] }), '"/srv/data" is outside environment/'],
  [side({ volumes: [{ type: 'bind', source: '~/x', target: '/x' }] }), '"~/x" is outside'],
  [side({ volumes: ['${CONTEXT_DIR}/../tests:/x'] }), 'is outside environment/'],
  [side({ volumes: ['./link/test.sh:/x'] }), 'is reached through a link'],
  [side({ volumes: ['./:/x:rshared'] }), '"rshared" is not supported'],
  [side({ volumes: ['data:/x'] }), 'there is no volume "data"'],
  [side({ volumes: [{ target: '/x:ro,z' }] }), 'is not an absolute path without ":"'],
  [side({ build: '..' }), 'is outside environment/'],
  [side({ build: 'link' }), 'is reached through a link'],
  [side({ build: { network: 'host' } }), 'services.side.build.network is not supported'],
  [side({ env_file: '../tests/test.sh' }), 'is outside environment/'],
  [side({}, { volumes: { v: { driver_opts: {} } } }), 'volumes.v.driver_opts is not supported'],
  [side({}, { networks: { n: { external: true } } }), 'networks.n.external is not supported'],
  [side({}, { include: ['other.yaml'] }), 'include is not supported'],
  [side({ image: undefined }), 'needs an image or a build'],
  [side({ depends_on: ['ghost'] }), 'there is no service "ghost"'],
  [side({ depends_on: ['side'] }), 'wait for each other: side > side'],
  [side({ healthcheck: { interval: 'soon' } }), '"soon" is not a duration'],
  [side({ command: 'echo "unclosed' }), 'unclosed quote'],
  [side({ command: 'echo ${A' }), 'starts no variable'],
  ['services: &a { main: *a }', 'docker-compose.yaml'],
  ['services: { main: { ports: !reset [] } }', '!reset'],
])('a Compose file is refused by name: %#', (compose, message) => {
  expect(() => define(compose)).toThrow(
    expect.objectContaining({ name: 'UsageError', message: expect.stringContaining(message) }),
  );
});

test('the checks hold for what variables bring in, too', () => {
  const compose = define(side({ volumes: ['${WHERE:-./data}:/x'], environment: ['KEY=${KEY:?}'] }));
  expect(() => resolve(compose)).toThrow('needs the variable KEY');
  expect(() => resolve(compose, { KEY: 'k', WHERE: '/srv' })).toThrow('"/srv" is outside');
});

test('anchors, env files, limits and borrowed images are understood', () => {
  const text = `
x-common: &common { env_file: side.env, mem_limit: 1.5g }
services:
  late: { image: mine, depends_on: [early] }
  early: { <<: *common, build: ., image: mine, environment: { B: "\${FROM_DOT_ENV}", C: 3 } }
  twin: { image: "\${MAIN_IMAGE_NAME}" }`;
  const more = [file('environment/.env', 'FROM_DOT_ENV=dot'), file('environment/side.env', "A='$1'\nB=lost")];
  const [main, early, late, twin] = resolve(define(text, more)).services;
  expect(early).toMatchObject({ name: 'early', env: { A: '$1', B: 'dot', C: '3' }, memory_bytes: 1.5 * 2 ** 30 });
  expect([late.source, twin.source]).toEqual([early.source, main.source]);
});

test('variables expand as in a shell', async () => {
  const name = fc.constantFrom('SET', 'EMPTY', 'UNSET');
  const { text } = fc.letrec((tie) => ({
    piece: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom('a', '/', ':', '-'),
      name.map((each) => `$${each}.`),
      name.map((each) => `\${${each}}`),
      fc.tuple(name, fc.constantFrom('-', ':-', '+', ':+'), tie('text')).map((parts) => `\${${parts.join('')}}`),
    ),
    text: fc.array(tie('piece'), { maxLength: 3 }).map((pieces) => pieces.join('')),
  }));
  const [texts, env] = [fc.sample(text, { seed: 1, numRuns: 500 }), { SET: 'v$SET}', EMPTY: '' }];
  const input = texts.map((each) => `echo "[${each}]"`).join('\n');
  const { stdout } = await execa('bash', { input, env });
  expect(texts.map((each) => `[${interpolate(each, env)}]`)).toEqual(stdout.split('\n'));
  expect(interpolate('$$SET $1 $', env)).toBe('$SET $1 $');
});

test('a command is split into the words that were quoted', () => {
  const word = fc.string({ unit: fc.constantFrom(...'a \'"\\$\n#') });
  const property = fc.property(fc.array(word), (argv) => {
    expect(words(argv.map(shellQuote).join(' '))).toEqual(argv);
  });
  fc.assert(property, { seed: 1 });
});

test('a Terminal-Bench 1 file loses its boilerplate, and its client becomes main', () => {
  const client = {
    build: { dockerfile: 'Dockerfile' },
    image: '${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}',
    container_name: '${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}',
    command: ['sh', '-c', 'sleep infinity'],
    environment: ['TEST_DIR=${T_BENCH_TEST_DIR}'],
    volumes: ['${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}'],
  };
  expect(fromTerminalBenchCompose(stringify({ services: { client } }))).toBeUndefined();
  const db = { image: '${T_BENCH_TASK_DOCKER_NAME_PREFIX}_db', depends_on: ['client'] };
  const services = { client: { ...client, environment: [...client.environment, 'A=1'] }, db };
  expect(parse(fromTerminalBenchCompose(stringify({ services })))).toEqual({
    services: {
      main: { environment: ['A=1'], container_name: 'client' },
      db: { image: 'task_db', depends_on: ['main'] },
    },
  });
});

test.each([
  ['FROM a AS one\nFROM one\nCOPY --from=0 x y\nCOPY --from=b:1 x y\nFROM scratch', ['a', 'b:1'], false, false],
  ['FROM node AS node\nFROM node', ['node'], false, false],
  ['ARG V="3"\nARG W\nFROM p:${V}-x${W:-y}\nFROM $UNKNOWN/q', ['p:3-xy'], false, false],
  ['FROM a\nRUN echo $((1 << 2)) \\\n# note\n\n  && true', ['a'], false, false],
  ['FROM a\nRUN --mount=type=bind,from=c,target=/c true', ['a', 'c'], true, false],
  ['FROM --platform=$BUILDPLATFORM a', ['a'], true, false],
  ["FROM a\nRUN python3 - <<'EOF'\nfrom os import path\nEOF\n", ['a'], true, true],
  ['FROM a\nCOPY <<EOF /x\ntext\nEOF\n', ['a'], true, true],
])("a Dockerfile's needs are read: %j", (text, names, buildkit, here_documents) => {
  expect(buildNeeds(text)).toMatchObject({ images: names.map((name) => ({ name })), buildkit, here_documents });
});

test("only Docker Hub's images have a name in the mirror", () => {
  const names = ['debian:12', 'docker.io/me/x', 'index.docker.io/x@sha256:1', 'localhost/x', 'registry.test:5000/x'];
  expect(names.map((name) => mirroredName(name, 'm/p'))).toEqual([
    'm/p/library/debian:12',
    'm/p/me/x',
    'm/p/library/x@sha256:1',
    undefined,
    undefined,
  ]);
});
