import { once } from 'node:events';
import { execa } from 'execa';
import { onTestFinished } from 'vitest';
import { MAIN } from './project.ts';

/** Starts `tmax view` in a project, and gives its address. */
export async function viewer(folder, ...args) {
  const command = execa('node', [MAIN, 'view', '--port', '0', ...args], { cwd: folder.root, env: folder.env });
  onTestFinished(async () => {
    command.kill('SIGINT');
    await command;
  });
  const [line] = await Promise.race([once(command.stdout, 'data'), command]);
  return String(line).trim();
}
