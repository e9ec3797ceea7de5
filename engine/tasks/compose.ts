import { UsageError } from '../errors.ts';
import type { TaskFile } from './files.ts';

export type Compose = never;

/** What the docker-compose.yaml in one of a task's folders asks for; undefined if there is none. */
export function defineCompose(files: TaskFile[], folder: string): Compose | undefined {
  if (!files.some(({ path }) => path === `${folder}/docker-compose.yaml`)) return undefined;
  throw new UsageError(`asks for what tmax cannot provide: Compose (${folder}/docker-compose.yaml)`);
}
