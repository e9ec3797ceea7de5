import { appendFile, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { EventLog, EventReader } from '../engine/runs/events.ts';
import { project } from './support/project.ts';

test('a line that a full disk cut short costs no other event', async () => {
  const { root } = await project();
  const events = ['before', '{"level": in a string'].map((detail) => ({ event: 'note', detail }));
  using log = new EventLog(root, 'run');
  log.write('stage', events[0]);
  await appendFile(join(root, ...(await readdir(root))), '{"level":30,"ti');
  log.write('stage', events[1]);
  expect(await new EventReader(root).read()).toMatchObject(events);
});
