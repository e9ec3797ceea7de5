import { expect, onTestFinished, test, vi } from 'vitest';
import { sandboxes } from '../support/docker-checks.ts';
import { install, startDocker } from '../support/engines.ts';

test('on XFS a quota is asked for, and the watchdog takes over if quotas are turned off', async () => {
  await install({ 'mkfs.xfs': 'xfsprogs' });
  const { docker, stop } = await startDocker(
    'truncate -s 1G $0/disk; mkfs.xfs -q $0/disk; mkdir $0/data; mount -o loop,noquota $0/disk $0/data',
  );
  onTestFinished(stop);
  const creations = vi.spyOn(docker, 'createContainer');
  const { open } = await sandboxes(docker);
  await open({}, { storage_mb: 8 });
  const { run } = await open({}, { storage_mb: 8 });
  expect(creations.mock.calls.map(([{ HostConfig }]) => HostConfig.StorageOpt?.size)).toEqual([
    '8m',
    undefined,
    undefined,
  ]);
  const filling = run('for n in 1 2 3 4; do head -c 3M /dev/zero >/tmp/$n; done; sleep 50');
  await expect(filling).rejects.toMatchObject({ name: 'SandboxDied' });
});
