// One command in a live sandbox: through the persistent shell, beside an API exec.
import assert from 'node:assert';
import { Value } from '@sinclair/typebox/value';
import { range } from '../dist/engine/collections.js';
import { backends } from '../dist/engine/sandbox/backends.js';
import { withSandbox } from '../dist/engine/sandbox/sandbox.js';
import { Shell } from '../dist/engine/sandbox/shell.js';
import { Store } from '../dist/engine/store/store.js';
import { SandboxSettings } from '../dist/schemas/sandbox.js';
import { image, withContainer } from './engine.mjs';
import { judge, readOptions, secondsOf, sideBySide, withFolder } from './support.mjs';

const { commands, rounds, user } = readOptions({ commands: 200, rounds: 5, user: 'agent' });

/** As in the rollouts, a third of the commands start a program. */
async function millisecondsEach(outputOf) {
  const seconds = await secondsOf(async () => {
    for (const step of range(commands))
      assert.equal(await outputOf(`${step % 3 ? '' : '/bin/'}echo ${step}`), `${step}\n`);
  });
  return (1000 * seconds) / commands;
}

async function inShell(sandbox) {
  const shell = new Shell(sandbox, { user }, 10_000);
  await shell.start();
  return millisecondsEach(async (command) => (await shell.run(command, 60)).head);
}

await withFolder({}, async (folder) => {
  const backend = await backends.docker(new Store(folder));
  const task = { name: 'bench', environment: { image: { name: image }, build_timeout_s: 600, env: {} }, steps: [] };
  const open = () => backend.open(task, Value.Default(SandboxSettings, {}));
  const { shell, exec } = await sideBySide(
    'ms per command',
    {
      shell: { run: () => withSandbox(open(), new AbortController().signal, inShell) },
      exec: {
        run: () => withContainer((exec) => millisecondsEach(async (command) => (await exec(command, user)).output)),
      },
    },
    rounds,
  );
  judge('Times as fast as an exec', exec / shell, { least: 15 });
});
