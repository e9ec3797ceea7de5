import { chmod, mkdtemp, realpath, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ensureBaseImage } from '../../engine/hosts/base-image.ts';
import { aptInstall, onPath } from '../../engine/hosts/commands.ts';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { temporalBinary } from '../../engine/hosts/temporal-binary.ts';

/**
 * Root makes a user who exists only in a private mount namespace, with the /dev/net/tun that distributions ship,
 * and sight of the programs and the checkout wherever they are.
 */
const AS_USER = `set -e
mkdir -p "$BASE/own" "$HOME" && chown 4242:4242 "$HOME" && mount -t tmpfs -o mode=755 none "$BASE/own"
cd "$BASE/own" && mkdir bin checkout
{ cat /etc/passwd; echo "researcher:x:4242:4242::$HOME:/bin/bash"; } >passwd
{ cat /etc/group; echo researcher:x:4242:; } >group
printf %s "$SUBORDINATE_IDS" | tee subuid >subgid
for file in passwd group subuid subgid; do mount --bind $file /etc/$file; done
mknod -m 666 tun c 10 200 && mount --bind tun /dev/net/tun
touch bin/{node,temporal} && mount --bind "$NODE" bin/node && mount --bind "$TEMPORAL" bin/temporal
mount --bind "$CHECKOUT" checkout && cd checkout
PATH=$BASE/own/bin:$BASE/conda/bin:$PATH exec setpriv --reuid 4242 --regid 4242 --clear-groups "$@"`;

const VITEST = `const { startVitest } = await import('vitest/node');
await startVitest('test', [], {
  config: false, watch: false, cache: false, reporters: 'verbose', testTimeout: 300_000, hookTimeout: 300_000,
  include: [process.argv[1]], provide: { scratch: process.env.HOME },
});`;

let base = '';
afterAll(() => rm(base, { recursive: true, force: true }));

beforeAll(async () => {
  base = await mkdtemp(join(tmpdir(), 'tmax-cluster-'));
  await chmod(base, 0o755);
  if (!(await onPath('newuidmap'))) expect(await aptInstall(['uidmap'], console.log)).toBe(true);
  const conda = (await onPath('micromamba')) ?? (await onPath('mamba')) ?? 'conda';
  const channel = ['--override-channels', '--channel', 'conda-forge'];
  await execa(conda, ['create', '--yes', '--prefix', join(base, 'conda'), ...channel, 'apptainer', 'buildah']);

  const docker = await connectDocker();
  await ensureBaseImage(docker);
  const container = await docker.createContainer({ Image: 'debian:12-slim', Cmd: ['true'] });
  await writeFile(join(base, 'debian.tar'), await container.export());
  await container.remove();
});

test.each([
  ['with-users', 'researcher:500000:65536\n'],
  ['root-only', ''],
])('an unprivileged user passes apptainer/%s.ts', { timeout: 600_000 }, async (suite, SUBORDINATE_IDS) => {
  const HOME = join(base, suite);
  const env = {
    PATH: '/usr/sbin:/usr/bin:/sbin:/bin',
    NO_COLOR: '1',
    BASE: base,
    HOME,
    APPTAINER_TMPDIR: HOME,
    SUBORDINATE_IDS,
    CHECKOUT: process.cwd(),
    NODE: process.execPath,
    TEMPORAL: await realpath(await temporalBinary()),
  };
  const vitest = ['node', '--input-type=module', '--eval', VITEST, `test/slow/apptainer/${suite}.ts`];
  const options = { env, extendEnv: false, stdin: 'ignore', all: true, reject: false };
  const { all, exitCode } = await execa('unshare', ['--mount', 'bash', '-c', AS_USER, 'bash', ...vitest], options);
  console.log(all);
  expect(all).toMatch(/Tests +\d+ passed/);
  expect(exitCode).toBe(0);
});
