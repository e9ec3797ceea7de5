import { askHub, filesAt, type HubSnapshot } from '../hub/snapshot.ts';
import { isModelFile } from './model-files.ts';

export { downloadSnapshot } from '../hub/download.ts';
export type { HubSnapshot };

export const resolveSnapshot = (repo: string, revision: string): Promise<HubSnapshot> =>
  askHub({ type: 'model', repo }, revision, 'weights', async (pinned, signal) => ({
    ...pinned,
    files: (await filesAt(pinned, signal, false)).filter(({ path }) => isModelFile(path)),
  }));
