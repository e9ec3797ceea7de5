import { messageOf, UsageError } from '../errors.ts';
import { keyOf } from '../hash.ts';
import { cachePath } from '../paths.ts';
import { replaceFile } from '../replace-file.ts';
import { exists, readJson, writeJson } from '../store/store.ts';

/**
 * Asks a service what a name stands for now. While the service is out of reach its last answer stands,
 * so a run can be resumed offline. A `UsageError` is an answer too: there is no such name.
 */
export async function lookUp<T>(question: unknown[], unreachable: string, ask: () => Promise<T>): Promise<T> {
  const path = cachePath('lookups', `${keyOf(question)}.json`);
  let answer: T;
  try {
    answer = await ask();
  } catch (error) {
    if (error instanceof UsageError) throw error;
    if (await exists(path)) return readJson(path);
    throw new UsageError(`${unreachable}: ${messageOf((error as Error).cause ?? error)}`);
  }
  await replaceFile(path, (draft) => writeJson(draft, answer));
  return answer;
}
