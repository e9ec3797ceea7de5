import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';
import { connectClient } from '../../dist/cli/connection.js';
import { startLocalServer } from '../../dist/cli/temporal-server.js';
import { mapLimit } from '../../dist/engine/async.js';
import { range } from '../../dist/engine/collections.js';

const script = (path) => fileURLToPath(new URL(path, import.meta.url));

export async function until(check) {
  while (!(await check())) await sleep(100);
}

/** Writes recipe.yaml, and tasks/ with `count` different tasks. */
export async function writeProject(folder, count, recipe) {
  await mapLimit(range(count), 32, async (index) => {
    const task = join(folder, 'tasks', `task-${index}`);
    await mkdir(join(task, 'tests'), { recursive: true });
    await writeFile(join(task, 'task.toml'), '[environment]\ndocker_image = "none"\nallow_internet = false\n');
    await writeFile(join(task, 'instruction.md'), `Do nothing, ${index} times.`);
    await writeFile(join(task, 'tests', 'test.sh'), '#!/bin/bash\n');
  });
  await writeFile(join(folder, 'recipe.yaml'), JSON.stringify(recipe));
}

/** A new Temporal server, and one worker with no-op sandboxes, for the project in `folder`. */
export async function noopFleet(folder, config = {}) {
  const whole = { ...config, host: { engine: 'none', min_free_gb: 0 } };
  await writeFile(join(folder, 'temporal.config.ts'), `export default ${JSON.stringify(whole)};`);
  const server = await startLocalServer();
  const options = { cwd: folder, env: { TMAX_HOME: join(folder, '.tmax'), TEMPORAL_ADDRESS: server.address } };
  const worker = execa('node', [script('noop-worker.mjs')], { ...options, buffer: false, stderr: 'ignore' });
  const client = await connectClient(server.address);
  return {
    worker,
    client,
    tmax: (...args) => execa('node', [script('../../dist/cli/main.js'), ...args], { ...options, reject: false }),
    /** Each run of each workflow. */
    async executions() {
      const handles = [];
      for await (const { workflowId, runId } of client.workflow.list())
        handles.push(client.workflow.getHandle(workflowId, runId));
      return handles;
    },
    async kill() {
      worker.kill('SIGKILL');
      await Promise.allSettled([worker, server[Symbol.asyncDispose](), client.connection.close()]);
    },
  };
}
