import { constants } from 'node:fs';
import { copyFile, mkdir, readdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { ignoring, UsageError } from '../errors.ts';
import { isModelFile } from '../models/model-files.ts';
import { displayPath } from '../recipe/yaml-file.ts';
import { RECIPE_FILE, RECIPE_HEADING } from './publication.ts';

const DRAFT = '.tmax-draft';
const REMOVE = { recursive: true, force: true };

/** Nothing of the user's own may be written over. Hidden files do not count, and a draft marks a publication that was cut off. */
export async function checkFolder(folder: string): Promise<void> {
  const names = (await readdir(folder).catch(ignoring('ENOENT'))) ?? [];
  if (names.every((name) => name.startsWith('.'))) return;
  const recipe = await readFile(join(folder, RECIPE_FILE), 'utf8').catch(ignoring('ENOENT', 'ENOTDIR'));
  if (!recipe?.startsWith(RECIPE_HEADING) && !names.includes(DRAFT))
    throw new UsageError(`${displayPath(folder)} holds files that tmax did not publish; name a new or empty folder`);
}

/** Replaces an earlier publication with what `write` makes, once that is whole. `write` returns further files to copy. */
export async function publishToFolder(
  folder: string,
  write: (draft: string) => Promise<Record<string, string>>,
): Promise<void> {
  await checkFolder(folder);
  const draft = join(folder, DRAFT, 'new');
  await rm(draft, REMOVE);
  await mkdir(draft, { recursive: true });
  for (const [name, source] of Object.entries(await write(draft)))
    await copyFile(source, join(draft, name), constants.COPYFILE_FICLONE);
  const names = await readdir(draft);
  const stale = (await readdir(folder)).filter(isModelFile);
  for (const name of new Set([...names, ...stale])) await rm(join(folder, name), REMOVE);
  for (const name of names) await rename(join(draft, name), join(folder, name));
  await rm(join(folder, DRAFT), REMOVE);
}
