import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { Attempt } from '../engine/agent/attempt.ts';
import { isPass, type Verdict } from '../engine/agent/outcome.ts';
import { once } from '../engine/collections.ts';
import { FatalError, ignoring, UsageError } from '../engine/errors.ts';
import { suggest } from '../engine/recipe/faults.ts';
import { type Experiment, loadRecipe } from '../engine/recipe/load.ts';
import { defaultsOf } from '../engine/recipe/validate.ts';
import { finishedManifests } from '../engine/runs/plan.ts';
import { sandboxOpener } from '../engine/runs/sandbox-opener.ts';
import { backends } from '../engine/sandbox/backends.ts';
import { type Sandbox, withSandbox } from '../engine/sandbox/sandbox.ts';
import { exists, Store } from '../engine/store/store.ts';
import { taskFolders } from '../engine/tasks/discover.ts';
import { readTasks } from '../engine/tasks/intake.ts';
import { readTaskFolder } from '../engine/tasks/layouts.ts';
import { loadTask, saveTask, taskFiles } from '../engine/tasks/library.ts';
import { shellQuote } from '../engine/text.ts';
import { SandboxSettings } from '../schemas/sandbox.ts';
import { Solver } from '../schemas/solver.ts';
import { plain, print } from './output.ts';

interface ShellOptions {
  recipe?: string;
  set?: string[];
  root?: boolean;
  solution?: boolean;
  grade?: boolean;
}

/** A task's sandbox as its agent finds it, with a person at the keyboard. */
export async function shellCommand(reference: string, options: ShellOptions): Promise<void> {
  const { recipe, set } = options;
  if (set && !recipe) throw new UsageError('--set needs --recipe');
  const experiment = recipe ? await loadRecipe({ recipe, set }) : undefined;
  const store = new Store();
  const { name, files } = (await exists(reference))
    ? await inFolder(reference)
    : await inRecipe(reference, store, experiment);

  const leaving = new AbortController();
  const { signal } = leaving;
  for (const cause of ['SIGINT', 'SIGTERM', 'SIGHUP'])
    process.once(cause, () => leaving.abort(new FatalError('Interrupted. The sandbox has been removed.')));
  await using scratch = await temporaryStore();
  const task = await loadTask(scratch, { name, digest: await saveTask(scratch, files) });
  // A store knows which image each tag stood for in its episodes.
  const images = (await store.id()) ? store : scratch;
  const settings = experiment?.sandbox ?? defaultsOf(SandboxSettings);
  const backend = once(() => backends[settings.backend](images));
  const open = sandboxOpener(settings, backend);

  const [{ instruction, agent }] = task.steps;
  console.log(plain(`${instruction.trim()}\n\nStarting the sandbox of ${name}. It is removed when you exit.`));
  await withSandbox(open(task, signal), signal, async (sandbox) => {
    const attempt = new Attempt(
      { task, createAgent: () => undefined, rules: defaultsOf(Solver) },
      sandbox,
      open,
      signal,
    );
    const grade = await attempt.prepareByHand(options.solution ?? false);
    const status = await interact(sandbox, options.root ? 'root' : agent.user);
    process.exitCode = options.grade ? showVerdict(await grade()) : status;
  });
}

async function inFolder(path: string) {
  const folders = taskFolders(resolve(path));
  const [only] = folders;
  if (!only || folders.length > 1)
    throw new UsageError(`${path} holds ${folders.length} tasks. Name one of them, such as ${only?.folder}`);
  // This names the faults as an import would.
  await readTasks(folders, () => path);
  return { name: basename(only.folder), files: await readTaskFolder(only.folder) };
}

/** `reference` is a task's name, or `stage/name` where stages differ on what it means. */
async function inRecipe(reference: string, store: Store, experiment?: Experiment) {
  if (!experiment) throw new UsageError(`${reference} is not a folder. To open a task by its name, add --recipe.`);
  const tasks = [...(await finishedManifests(store, experiment))].flatMap(([stage, { tasks = [] }]) =>
    tasks.map((task) => ({ ...task, in_full: `${stage}/${task.name}` })),
  );
  const matching = tasks.filter(({ name, in_full }) => reference === name || reference === in_full);
  const [task] = matching;
  if (!task) {
    const hint = tasks.length > 0 ? suggest(reference, [...new Set(tasks.map(({ name }) => name))]) : 'run it first';
    throw new UsageError(`${reference} is not a folder, nor a task that the recipe has made; ${hint}`);
  }
  if (matching.some(({ digest }) => digest !== task.digest))
    throw new UsageError(
      `Several tasks have that name. Say which: ${matching.map(({ in_full }) => in_full).join(', ')}`,
    );
  return { name: task.name, files: await taskFiles(store, task) };
}

async function temporaryStore(): Promise<Store & AsyncDisposable> {
  const root = await mkdtemp(join(tmpdir(), 'tmax-shell-'));
  return Object.assign(new Store(root), { [Symbol.asyncDispose]: () => rm(root, { recursive: true, force: true }) });
}

/** Joins this process's input and output to a bash in the sandbox, and gives its exit status. */
async function interact(sandbox: Sandbox, user: string | undefined): Promise<number> {
  const { stdin, stdout } = process;
  const wants_terminal = Boolean(stdin.isTTY && stdout.isTTY);
  const script = `cd ${shellQuote(sandbox.workdir)}; exec bash ${wants_terminal ? '-i' : ''}`;
  const env = wants_terminal ? { TERM: 'xterm' } : undefined;
  const shell = await sandbox.spawn(['sh', '-c', script], { user, env, wants_terminal });
  const fit = () => shell.resize?.(stdout.rows, stdout.columns);
  await fit();
  stdout.on('resize', fit);
  // Ctrl-C and the other keys are then the sandbox's to handle.
  if (shell.resize) stdin.setRawMode(true);
  try {
    stdin.pipe(shell.stdin);
    await pipeline(shell.output, stdout, { end: false }).catch(ignoring('EPIPE'));
    return await shell.exitCode();
  } finally {
    stdin.unpipe(shell.stdin).pause();
    if (shell.resize) stdin.setRawMode(false);
  }
}

/** Gives the exit status: 0 for a pass. */
function showVerdict({ outcome, log }: Verdict): number {
  const verdict =
    outcome.kind === 'graded' ? `Reward: ${outcome.reward}` : `Ungraded (${outcome.cause}): ${outcome.detail}`;
  print(plain(`${log.trimEnd()}\n${verdict}`.trimStart()));
  return isPass(outcome) ? 0 : 1;
}
