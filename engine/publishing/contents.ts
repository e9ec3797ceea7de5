import { mkdir, readdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join, relative } from 'node:path';
import { FatalError } from '../errors.ts';
import { isModelFile } from '../models/model-files.ts';
import { locateWeights } from '../models/source.ts';
import type { StageContext } from '../stages/stage.ts';
import { card } from './card.ts';
import { keptEpisodes, writeEpisodes } from './episodes.ts';
import { DATA_FOLDER } from './parquet.ts';
import { type Provenance, type Publication, RECIPE_FOLDER, tasksPath } from './publication.ts';
import { type Composition, TaskExport } from './tasks.ts';

/** Transformers records in a config where it loaded the model from. */
const LOADED_FROM = /("_?name_or_path":\s*)"(?:[^"\\]|\\.)*"/g;

/** Whether a file of an earlier publication could be at this path. Such a one goes, unless the new one has it too. */
export const isPublished = (path: string, isModel: boolean): boolean =>
  path.startsWith(`${RECIPE_FOLDER}/`) ||
  (isModel
    ? isModelFile(path)
    : path === 'tasks.tar.gz' || new RegExp(`^${DATA_FOLDER}/train-\\d{5}-of-\\d{5}\\.parquet$`).test(path));

/** Writes a publication in the empty folder `root`, but for weights: it returns where those are, by name. */
export async function writeContents(
  root: string,
  publication: Publication & { provenance: Provenance },
  context: StageContext,
  signal: AbortSignal,
): Promise<Record<string, string>> {
  const { subject, destination, include_truth, provenance } = publication;
  const { store, input } = context;
  const tasksOf = (stage: string) => new TaskExport(store, input(stage).tasks ?? [], include_truth, signal);
  const write = async (path: string, text: string) => {
    await mkdir(dirname(join(root, path)), { recursive: true });
    await writeFile(join(root, path), text);
  };

  const weights: Record<string, string> = {};
  let composition: Composition | undefined;
  if ('tasks' in subject) {
    if (!input(subject.tasks).tasks?.length) throw new FatalError('There are no tasks to publish.');
    const tasks = tasksOf(subject.tasks);
    await tasks.writeHarbor(join(root, tasksPath(destination)));
    composition = await tasks.writeTable(root);
  } else if ('episodes' in subject) {
    if (keptEpisodes(input(subject.episodes)).length === 0) throw new FatalError('There are no episodes to publish.');
    await writeEpisodes(root, store, input(subject.episodes), include_truth, signal);
  } else {
    const folder = await locateWeights(subject.model, context).folder(signal);
    for (const name of (await readdir(folder)).filter(isModelFile)) {
      if (!name.endsWith('config.json')) weights[name] = join(folder, name);
      else await write(name, (await readFile(join(folder, name), 'utf8')).replace(LOADED_FROM, '$1""'));
    }
  }
  for (const [path, text] of Object.entries(provenance.files)) await write(path, text);
  for (const [path, stage] of Object.entries(provenance.inputs)) await tasksOf(stage).writeHarbor(join(root, path));
  await write('README.md', card(publication, input, composition));
  return weights;
}

/** Where each file under `root` is, by its path there. */
export async function filesUnder(root: string): Promise<Record<string, string>> {
  const entries = await readdir(root, { recursive: true, withFileTypes: true });
  const paths = entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(paths.sort().map((path) => [relative(root, path), path]));
}
