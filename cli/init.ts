import { readFile, writeFile } from 'node:fs/promises';
import { dirname, relative, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { UsageError } from '../engine/errors.ts';
import { packagePath } from '../engine/paths.ts';
import { commandLine } from './output.ts';

/** Writes one of the recipes in `recipes/init`, with a first line that gives editors the schema. */
export async function initCommand(job: string, file = 'recipe.yaml'): Promise<void> {
  const recipe = await readFile(packagePath('recipes', 'init', `${job}.yaml`), 'utf8');
  const modeline = `# yaml-language-server: $schema=${schemaFrom(dirname(resolve(file)))}\n`;
  await writeFile(file, modeline + recipe, { flag: 'wx' }).catch((error) => {
    if (error.code !== 'EEXIST') throw error;
    throw new UsageError(`${file} exists already. Name another file: tmax init ${job} FILE`);
  });
  const [plan, run] = ['plan', 'run'].map((command) => commandLine([command, file]));
  console.log(`Wrote ${file}. Edit it, then check it and run it:\n  ${plan}\n  ${run}`);
}

/** Relative where the project has installed the package, so that it holds in every copy of the project. */
function schemaFrom(folder: string): string {
  const schema = packagePath('dist', 'recipe.schema.json');
  const path = relative(folder, schema);
  return path.startsWith('node_modules/') ? `./${path}` : pathToFileURL(schema).href;
}
