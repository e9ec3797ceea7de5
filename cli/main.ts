#!/usr/bin/env node
import { Console } from 'node:console';
import { createRequire } from 'node:module';
import { Argument, Command, CommanderError } from 'commander';
import { ignoring } from '../engine/errors.ts';

// Standard output is for results alone, whatever a library or a user's module logs.
globalThis.console = new Console(process.stderr);
// A reader such as `head` may stop early.
process.stdout.on('error', ignoring('EPIPE'));

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

const CONFIG = ['--config <file>', 'slots, timeouts and host checks (default: ./temporal.config.ts)'] as const;

const SET = ['--set <path=value>', 'change one value of the recipe; may be repeated', collect] as const;

const program = new Command('tmax')
  .description('Generate tasks, solve them, train and evaluate terminal agents, from one YAML recipe.')
  .version(createRequire(import.meta.url)('tmax-engine/package.json').version)
  .showHelpAfterError('Add --help to see what it takes.')
  .exitOverride();

const recipeCommand = (name: string) =>
  program
    .command(name)
    .argument('<recipe>', 'a path, or a shipped name such as quickstart')
    .option(...SET)
    .option('--fresh <stage>', 'recompute a stage, keeping its earlier results; may be repeated', collect)
    .option('--json', 'print one JSON document');

// Each command is imported when it is used, so that the quick ones do not pay for Temporal.
program
  .command('setup')
  .description('install what is missing for local runs')
  .option('--no-learner', 'leave out PyTorch, which only local weights need')
  .action(async (options) => (await import('../engine/hosts/setup.ts')).setUp(options, console.log));

program
  .command('init')
  .description('write a short recipe to start from')
  .addArgument(new Argument('<job>', 'what it does').choices(['evaluate', 'corpus', 'train']))
  .argument('[file]', 'where to write it (default: recipe.yaml)')
  .action(async (job, file) => (await import('./init.ts')).initCommand(job, file));

recipeCommand('run')
  .description('run a recipe, resume it, or attach to its open run')
  .option('--replace', 'cancel an open run of the same name first; its finished work is kept')
  .option(...CONFIG)
  .option('--ui', "serve Temporal's web UI during a local run")
  .action(async (recipe, options) => (await import('./run.ts')).runCommand(recipe, options));

recipeCommand('plan')
  .description('check a recipe, and show what would run, why, and what would be reused')
  .action(async (recipe, options) => (await import('./plan.ts')).planCommand(recipe, options));

program
  .command('sample')
  .description('print the axes that a generate stage draws, one JSON line per task, with no model call')
  .argument('<recipe>', 'a path, or a shipped name such as corpus-15k')
  .option('--stage <name>', 'the stage, if the recipe has several')
  .option('--count <n>', "how many draws (default: the stage's count)")
  .option(...SET)
  .action(async (recipe, options) => (await import('./sample.ts')).sampleCommand(recipe, options));

program
  .command('shell')
  .description("open a task's sandbox, as its agent finds it")
  .argument('<task>', "a task's folder, or with --recipe its name")
  .option('--recipe <recipe>', 'whose sandbox settings and tasks to use')
  .option(...SET)
  .option('--root', "as root, and not as the task's agent")
  .option('--solution', 'copy the reference solution to /solution')
  .option('--grade', 'run the verifier when the shell exits')
  .action(async (task, options) => (await import('./shell.ts')).shellCommand(task, options));

program
  .command('report')
  .description("show the scores in a stage's folder or a Harbor job's")
  .argument('<dir>')
  .option('--against <dir>', 'compare with another result, task by task')
  .option('--model <name>', 'which model of an evaluate stage')
  .option('--suite <name>', 'which suite of an evaluate stage')
  .option('--tasks', 'add a row for each task')
  .option('--export <dir>', 'write the episodes as a Harbor job')
  .option('--json', 'print one JSON document')
  .action(async (dir, options) => (await import('./report.ts')).reportCommand(dir, options));

program
  .command('view')
  .description('browse runs, scores and transcripts in a local page, or save them as one HTML file')
  .argument('[dir...]', 'stores, Harbor jobs or folders of jobs (default: the store)')
  .option('--run <name>', 'show only the runs of this name; may be repeated', collect)
  .option('--port <n>', 'the port on loopback (default: 8629, or any that is free)')
  .option('--save <file>', 'write the latest run of each name to a file, and serve nothing')
  .option('--max-mb <n>', 'the most that a saved file holds', '10')
  .action(async (dirs, options) => (await import('./view.ts')).viewCommand(dirs, options));

recipeCommand('fetch')
  .description("get a recipe's tasks, weights and images onto this host, so that it then runs offline")
  .action(async (recipe, options) => (await import('./fetch.ts')).fetchCommand(recipe, options));

program
  .command('gc')
  .description('free what no kept run refers to, orphaned containers, and images over the budget')
  .option('--keep <n>', 'keep only the last n runs of each name (default: all)')
  .option('--forget <name>', 'keep no run of this name; may be repeated', collect)
  .option('--min-age <hours>', 'leave anything newer than this', '24')
  .option('--dry-run', 'only show what the store would lose')
  .option(...CONFIG)
  .option('--json', 'print one JSON document')
  .action(async (options) => (await import('./gc.ts')).gcCommand(options));

const control = () => import('./control.ts');
const liveCommand = (name: string, description: string) =>
  program.command(name).description(description).argument('<name>', "the recipe's name");

program
  .command('status')
  .description('show how far runs have got, and why a stage is paused')
  .argument('[name]', "a recipe's name (default: all in the store)")
  .option('--json', 'print one JSON document')
  .action(async (name, options) => (await control()).statusCommand(name, options));

liveCommand('pause', 'start no more work in an open run').action(async (name) => (await control()).pauseCommand(name));

liveCommand('resume', 'go on after a pause').action(async (name) => (await control()).resumeCommand(name));

liveCommand('concurrency', 'change how many sandboxes an open run has at once')
  .argument('<n>')
  .action(async (name, count) => (await control()).concurrencyCommand(name, count));

liveCommand('cancel', 'stop an open run, keeping its finished work').action(async (name) =>
  (await control()).cancelCommand(name),
);

program
  .command('worker')
  .description('run workflows and activities until stopped')
  .option('--queue <resource>', 'workflows, containers or gpus; may be repeated (default: all)', collect)
  .option(...CONFIG)
  .option('--metrics <address>', 'serve Prometheus metrics at host:port, or at a port on loopback')
  .action(async (options) => (await import('./worker.ts')).workerCommand(options));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
  else process.exitCode = (await import('./failure.ts')).reportFailure(error);
}
// An image build that was cancelled, or a timer in a user's module, must not keep the command alive.
process.stdout.write('', () => process.exit());
