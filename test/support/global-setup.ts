import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { execa } from 'execa';
import { learnerPython } from '../../engine/hosts/python.ts';

export default async function ({ provide }) {
  const scratch = await mkdtemp(join(tmpdir(), 'tmax-test-'));
  await execa(await learnerPython(), ['learner/tests/tiny_model.py', join(scratch, 'tiny')]);
  provide('scratch', scratch);
  return () => rm(scratch, { recursive: true, force: true });
}
