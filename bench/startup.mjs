// The quick commands beside Node's own start, and a finished recipe run again.
import assert from 'node:assert';
import { execa } from 'execa';
import { range } from '../dist/engine/collections.js';
import { judge, readOptions, secondsOf, sideBySide, taskFiles, tmax, withFolder } from './support.mjs';

const { tasks, rounds } = readOptions({ tasks: 15_000, rounds: 9 });

const files = {
  'small.yaml': {
    name: 'small',
    stages: {
      made: { uses: 'generate', templates: 'starter', count: 64 },
      solved: { uses: 'solve', tasks: 'made', harness: 'oracle' },
    },
  },
  'large.yaml': { name: 'large', stages: { tasks: { uses: 'import', from: 'tasks' } } },
};
for (const index of range(tasks)) {
  const task = { image: 'debian:12-slim', user: 'root', instruction: `Write ${index}.`, test: 'true' };
  Object.assign(files, taskFiles(`tasks/${index}`, task));
}

await withFolder(files, async (folder) => {
  const timed = (action) => ({ run: () => secondsOf(action) });
  const runLarge = async () => JSON.parse((await tmax(folder, 'run', 'large.yaml', '--json')).stdout).stages.tasks;
  assert.equal((await runLarge()).metrics.tasks, tasks);
  // None of them waits for the network, as a plan that names a Hub model does.
  const quick = ['--help', 'plan small.yaml', 'plan corpus-15k'];
  // With it, Node reads every certificate as it starts, which would flatter each ratio.
  delete process.env.NODE_EXTRA_CA_CERTS;
  const rerun = `run, with ${tasks} tasks imported`;
  const seconds = await sideBySide(
    'seconds',
    {
      'node -e 0': timed(() => execa('node', ['-e', '0'])),
      ...Object.fromEntries(quick.map((command) => [command, timed(() => tmax(folder, ...command.split(' ')))])),
      [rerun]: timed(async () => assert((await runLarge()).reused)),
    },
    rounds,
  );
  for (const command of quick)
    judge(`${command}, in times node -e 0`, seconds[command] / seconds['node -e 0'], { most: 8 });
  judge(`${rerun}, in seconds`, seconds[rerun], { most: 5 });
});
