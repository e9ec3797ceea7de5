import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { connectPodman } from '../../engine/hosts/docker-engine.ts';
import { backends } from '../../engine/sandbox/backends.ts';
import { Store } from '../../engine/store/store.ts';
import { composeChecks, recipeChecks, sandboxes, storageChecks } from '../support/docker-checks.ts';
import { startPodman } from '../support/engines.ts';
import { project } from '../support/project.ts';
import { sandboxContract } from '../support/sandbox-contract.ts';

const podman = await startPodman();
afterAll(async () => {
  const left = await podman.docker.listContainers({ all: true }).finally(podman.stop);
  expect(left).toEqual([]);
});
process.env.CONTAINER_HOST = podman.address;

sandboxContract(await backends.podman(new Store((await project()).home)));
composeChecks(podman.docker);
storageChecks(podman.docker);
recipeChecks(podman.docker, 'podman');

test('a dead container is the death of a sandbox, and a dead engine is an outage', async () => {
  const own = await startPodman();
  onTestFinished(own.stop);
  const { open, left } = await sandboxes(own.docker, { mayLeave: true });
  const first = await open({});
  const sleeping = first.run('sleep 50');
  sleeping.catch(() => {});
  await first.run('true');
  await own.docker.getContainer((await left())[0].Id).kill();
  await expect(sleeping).rejects.toMatchObject({ name: 'SandboxDied' });
  await expect(first.run('true')).rejects.toMatchObject({ name: 'SandboxDied' });

  const second = await open({});
  const cutOff = second.run('sleep 50');
  cutOff.catch(() => {});
  await second.run('true');
  await own.kill();
  await expect(cutOff).rejects.toMatchObject({ name: 'Outage' });
  await expect(open({})).rejects.toMatchObject({ name: 'Outage' });
});

test('a service may be reached over TCP', async () => {
  const relay = createServer({ allowHalfOpen: true }, (client) => {
    const service = connect({ path: podman.docker.modem.socketPath, allowHalfOpen: true });
    for (const socket of [client, service]) socket.on('error', () => {});
    client.pipe(service).pipe(client);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void relay.close());
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('CONTAINER_HOST', `tcp://127.0.0.1:${relay.address().port}`);
  const { open } = await sandboxes(await connectPodman());
  expect(await (await open({})).output('echo remote')).toBe('remote\n');
});
