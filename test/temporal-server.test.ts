import { chmod } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { temporalBinary } from '../engine/hosts/temporal-binary.ts';
import { project, task } from './support/project.ts';

/** Becomes the real server. Its first `failures` starts are on one port that it is also told to serve HTTP on. */
async function clashingServer(failures) {
  const folder = await project({
    ...task('one'),
    'recipe.yaml': { name: 'clash', stages: { mine: { uses: 'import', from: 'tasks' } } },
    'bin/temporal': `#!/bin/sh
echo >>starts
[ $(wc -l <starts) -le ${failures} ] && set -- "$@" --http-port "$(echo "$*" | sed 's/.* --port \\([0-9]*\\).*/\\1/')"
exec "$REAL_TEMPORAL" "$@"`,
  });
  await chmod(join(folder.root, 'bin/temporal'), 0o755);
  Object.assign(folder.env, { PATH: `${folder.root}/bin:${process.env.PATH}`, REAL_TEMPORAL: await temporalBinary() });
  return folder;
}

test('a local server whose port is taken as it starts is started again, a few times', async () => {
  expect(await (await clashingServer(1)).run()).toMatchObject({ status: 'done' });
  const { error } = await (await clashingServer(100)).run();
  expect(error).toMatch(/^The local Temporal server did not start\.\n.*address already in use/s);
});

test('stages that have all their items are gathered with no server, and fail one by one', async () => {
  const folder = await clashingServer(0);
  await folder.run();
  await folder.write({ 'bin/temporal': '#!/bin/sh\nexit 1' });
  const added = ['bad={uses: analyze, tasks: mine, axes: [colour]}', 'kept={uses: filter, tasks: mine, sample: 1}'];
  expect(await folder.run(...added.flatMap((stage) => ['--set', `stages.${stage}`]))).toMatchObject({
    exitCode: 1,
    stages: {
      mine: { reused: true },
      bad: { status: 'failed', error: expect.stringContaining('colour') },
      kept: { status: 'done', reused: false, metrics: { tasks: 1 } },
    },
  });
});
