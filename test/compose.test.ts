import { expect, onTestFinished, test, vi } from 'vitest';
import { connectDocker } from '../engine/hosts/docker-engine.ts';
import { composeChecks, sandboxes, storageChecks } from './support/docker-checks.ts';

const docker = await connectDocker();
composeChecks(docker);
storageChecks(docker);

test('an engine that never answers a creation is an outage', async () => {
  const { define, start } = await sandboxes(docker);
  const defined = await define({});
  await start(defined);
  const creation = vi.spyOn(docker, 'createContainer').mockReturnValueOnce(new Promise(() => {}));
  onTestFinished(() => void vi.useRealTimers());
  vi.useFakeTimers({ toFake: ['setTimeout'] });
  const failure = start(defined).catch((error) => error);
  await vi.advanceTimersByTimeAsync(300_000);
  expect(creation).toHaveBeenCalledOnce();
  expect(await failure).toMatchObject({ name: 'Outage', message: expect.stringContaining('did not answer') });
});
