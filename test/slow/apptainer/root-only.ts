import { expect, test } from 'vitest';
import { eventually, task } from '../../support/project.ts';
import { built, leftovers, solvedBy } from './cluster.ts';

test('a task that runs as root goes from its Dockerfile to its grade', async () => {
  const dockerfile = 'FROM debian:12-slim\nWORKDIR /app\nRUN apt-config dump | grep "Sandbox::User .root"';
  const folder = await solvedBy('oracle', built('plain', dockerfile));
  const { stages, stderr } = await folder.run();
  expect(stages.solved.metrics, stderr).toMatchObject({ episodes: 1, mean_reward: 1 });
  await eventually(leftovers).toEqual([]);
});

test.each([
  ['the base image', task('other'), /other uses the base image/],
  ['agent.user', built('other', 'FROM debian:12-slim', { toml: '[agent]\nuser = "nobody"' }), /other runs as "nobody"/],
  ['USER', built('other', 'FROM debian:12-slim\nUSER 1000'), /other runs as "1000"/],
])('a user that comes from %s is refused by name', async (_, files, message) => {
  const { exitCode, stdout } = await (await solvedBy('nop', files)).tmax('run', 'recipe.yaml');
  expect(exitCode).toBe(1);
  expect(stdout).toMatch(message);
  expect(stdout).toContain('/etc/subuid');
  expect(stdout).not.toContain('The image cannot be');
});
