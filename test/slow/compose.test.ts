import { expect, test } from 'vitest';
import { range } from '../../engine/collections.ts';
import { connectDocker } from '../../engine/hosts/docker-engine.ts';
import { composed, recipeChecks, sandboxes } from '../support/docker-checks.ts';

const docker = await connectDocker();
recipeChecks(docker, 'docker');

test("more networks are open at once than Docker's own pool holds", async () => {
  const { define, start } = await sandboxes(docker);
  const names = range(8).map((index) => `n${index}`);
  const networks = Object.fromEntries(names.map((name) => [name, null]));
  const defined = await define(composed({ services: { main: { networks: names } }, networks }));
  const addresses = [];
  for (const _ of range(5)) addresses.push(...(await (await start(defined)).output('hostname -I')).trim().split(' '));
  expect(new Set(addresses).size).toBe(40);
});
