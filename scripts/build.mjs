// Compiles the source, and writes what is derived from it: the schemas' checks and JSON Schema, and the workflow bundle.
import { execFileSync } from 'node:child_process';
import { chmodSync, copyFileSync, rmSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { bundleCommand } from './bundle-command.mjs';
import { editorSchema } from './editor-schema.mjs';

rmSync('dist', { recursive: true, force: true });
execFileSync('node_modules/.bin/tsc', { stdio: 'inherit' });
await bundleCommand('dist/cli/main.js', ['dist/engine/tasks/batch-thread.js']);
chmodSync('dist/cli/main.js', 0o755);
copyFileSync('engine/view/style.css', 'dist/view.css');

await import('./precompile-checks.mjs');
const { Recipe } = await import('../dist/schemas/recipe.js');
writeFileSync('dist/recipe.schema.json', JSON.stringify(editorSchema(Recipe), null, 2));

const workflowsPath = resolve('dist/workflows/index.js');
const { code } = await bundleWorkflowCode({ workflowsPath, logger: new DefaultLogger('WARN') });
writeFileSync('dist/workflow-bundle.js', code);
