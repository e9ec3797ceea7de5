import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { stringify } from 'smol-toml';
import { readJson, task } from './project.ts';

/** The files of a folder of tasks, each given as `[instruction, metadata]`. */
export const corpus = (folder, tasks) =>
  Object.fromEntries(
    Object.entries(tasks).flatMap(([name, [instruction, metadata = {}]]) => {
      const files = task(name, { toml: stringify({ metadata }), files: { 'instruction.md': instruction } });
      return Object.entries(files).map(([path, text]) => [path.replace('tasks', folder), text]);
    }),
  );

export const namesIn = async ({ dir }) => (await readJson(dir, 'manifest.json')).tasks.map(({ name }) => name);

/** One of a stage's tables. Quoted cells are text, and the others numbers. */
export async function csvIn({ dir }, name) {
  const records = [[]];
  for (const [, quoted, bare, end] of (await readFile(join(dir, name), 'utf8')).matchAll(
    /(?:"((?:[^"]|"")*)"|([^,\n]*))([,\n])/g,
  )) {
    records.at(-1).push(quoted?.replaceAll('""', '"') ?? (bare ? Number(bare) : undefined));
    if (end === '\n') records.push([]);
  }
  const [header, ...rows] = records.slice(0, -1);
  return rows.map((row) => Object.fromEntries(header.map((column, at) => [column, row[at]])));
}
