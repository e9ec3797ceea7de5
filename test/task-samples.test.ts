import { existsSync } from 'node:fs';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { parse } from 'smol-toml';
import { expect, test } from 'vitest';
import { project, solving, task } from './support/project.ts';

const SAMPLES = '../shared/data/task-toml-samples.tar.xz';

test('public task.toml files load, or are refused by name', async ({ skip }) => {
  skip(!existsSync(SAMPLES), `${SAMPLES} is not there`);
  const folder = await project(solving(null, { harness: 'nop' }));
  await execa('tar', ['-xf', SAMPLES, '-C', folder.root]);
  const names = (await readdir(folder.root)).filter((name) => name.endsWith('.toml'));
  expect(names).toHaveLength(53);
  for (const name of names) {
    const toml = await readFile(join(folder.root, name), 'utf8');
    const steps = (parse(toml).steps ?? []).map((step) => [`steps/${step.name}/instruction.md`, 'Go.']);
    const compose = toml.includes('service =') ? { services: { api: { image: 'api' } } } : null;
    const files = {
      'task.toml': toml,
      'environment/Dockerfile': 'FROM scratch',
      'environment/docker-compose.yaml': compose,
    };
    await folder.write(task(name, { files: { ...files, ...Object.fromEntries(steps) } }));
  }

  const refusals = (await folder.tmax('plan', 'recipe.yaml')).stderr.split('\n').slice(0, -1);
  const feature =
    '(the operating system "windows"|GPUs|MCP servers|skills .*|a network allowlist|a network mode that changes between phases)';
  for (const line of refusals)
    expect(line).toMatch(new RegExp(`^tasks/\\S+: asks for what tmax cannot provide: ${feature}`));
  const exclude = `stages.mine.exclude=[${refusals.map((line) => /^tasks\/([^:]+)/.exec(line)[1])}]`;
  const { mine } = await folder.plan(
    '--set',
    exclude,
    '--set',
    'sandbox.allow_env=[ANTHROPIC_API_KEY, DAYTONA_API_KEY]',
  );
  expect([mine.total, refusals.length]).toEqual([33, 20]);
});
