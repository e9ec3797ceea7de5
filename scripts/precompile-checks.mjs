import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { Ajv } from 'ajv';
import standaloneCode from 'ajv/dist/standalone/index.js';
import { AJV_OPTIONS, precompiledPath } from '../dist/engine/recipe/checker.js';
import { Gpus } from '../dist/schemas/gpus.js';
import { DomainFile, MixFile } from '../dist/schemas/mix.js';
import { RecipeOutline, schemaOfStage } from '../dist/schemas/recipe.js';
import { PromptOverrides, Prompts } from '../dist/schemas/solver.js';
import { stageSchemas } from '../dist/schemas/stages/index.js';
import { Sweep } from '../dist/schemas/sweep.js';
import { TaskToml } from '../dist/schemas/task-toml.js';
import { Templates } from '../dist/schemas/templates.js';
import { FixtureFile, WriterPrompts } from '../dist/schemas/writing.js';

/** Those that reading a recipe commonly needs. Any other is compiled when it is used. */
const SCHEMAS = [
  ...[RecipeOutline, Gpus, Sweep, ...Object.keys(stageSchemas).map((uses) => schemaOfStage({ uses }))],
  ...[Prompts, PromptOverrides, Templates, WriterPrompts, MixFile, DomainFile, FixtureFile, TaskToml],
];

const ajv = new Ajv({ ...AJV_OPTIONS, code: { source: true } });
for (const schema of SCHEMAS) {
  const path = precompiledPath(schema);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, standaloneCode(ajv, ajv.compile(schema)));
}
