import { afterAll, expect } from 'vitest';
import { backends } from '../engine/sandbox/backends.ts';
import { Store } from '../engine/store/store.ts';
import { project } from './support/project.ts';
import { sandboxContract } from './support/sandbox-contract.ts';

const folder = await project();
afterAll(async () => expect(await folder.containers()).toEqual([]));

sandboxContract(await backends.docker(new Store(folder.home)));
