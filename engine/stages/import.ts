import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { FatalError } from '../errors.ts';
import { resolvePath } from '../recipe/yaml-file.ts';
import { discoverTasks, type FoundTask } from '../tasks/discover.ts';
import { listTaskFiles } from '../tasks/files.ts';
import { saveTask, taskRef, taskSet } from '../tasks/library.ts';
import type { StageKind } from './stage.ts';

const VERSION = 1;

export const importTasks: StageKind<'import', FoundTask[]> = {
  resolve: ({ from }, scope) => scope.resolve('from', (folder) => discoverTasks(resolvePath(folder, from))),

  job(found, { store }) {
    const tasks = found.map(({ name, digest }) => ({ name, digest }));
    return {
      identity: { VERSION, tasks },
      work: () => [
        {
          resource: 'workflows',
          unit: 'tasks',
          items: tasks.map(({ digest }) => taskRef(digest)),
          async perform(indexes, { emit, signal }) {
            await mapLimit(indexes, FILES_AT_ONCE, async (index) => {
              signal.throwIfAborted();
              const { folder, digest } = found[index] as FoundTask;
              if ((await saveTask(store, await listTaskFiles(folder))) !== digest) {
                throw new FatalError(`${folder} changed after the run started. Run again to import it as it is now.`);
              }
              emit({ event: 'item' });
            });
          },
        },
      ],
      finish: async () => taskSet(tasks),
    };
  },
};
