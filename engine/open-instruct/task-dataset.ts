import assert from 'node:assert';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { bashTool } from '../agent/bash-tool.ts';
import { compilePrompts } from '../agent/prompts.ts';
import type { ResolvedSolver } from '../agent/solver.ts';
import { FILES_AT_ONCE, mapLimit } from '../async.ts';
import { distinctBy, tally } from '../collections.ts';
import { FatalError } from '../errors.ts';
import { writeJsonLines } from '../json-lines.ts';
import { ChatFormat } from '../models/chat-format.ts';
import type { StageContext, WorkContext } from '../stages/stage.ts';
import { defineTask } from '../tasks/define.ts';
import { filesIn, writeTaskFiles } from '../tasks/files.ts';
import { taskReader } from '../tasks/library.ts';
import type { TaskDefinition, TaskRef } from '../tasks/task.ts';
import { ENVIRONMENT, type Rl, SYSTEM_PROMPT } from './flags.ts';
import { imageBuilder } from './images.ts';

/** The trainer starts every shell in the first, and copies a task's own files to the second. */
const [START, SEEDS] = ['/app', '/workspace'];

interface TaskSource {
  stage: Rl;
  tasks: TaskRef[];
  solver: ResolvedSolver;
}

/** Writes a row for each task, and a folder of its files. Gives the counts for the stage's metrics. */
export async function writeTaskDataset(
  { stage, tasks, solver }: TaskSource,
  { folder, weights }: { folder: string; weights: string },
  context: StageContext,
  work: WorkContext,
) {
  assert(solver.player === 'model' && 'prompts' in solver.harness, 'Any other harness is refused.');
  const { max_prompt_tokens, ignore_users } = stage.open_instruct;
  const format = await ChatFormat.load(weights);
  const wording = compilePrompts(solver.harness.prompts);
  const harness = bashTool(wording);
  const build = imageBuilder(stage, context, work);
  const read = await taskReader(context.store);
  const leftOut: string[] = [];

  const rowOf = async (task: TaskRef) => {
    const files = await read(task);
    const definition = defineTask(files);
    const { image, seeded } = definition.environment;
    // The trainer throws its environment's own first message away, so this one must say how to submit.
    const messages = harness.open(definition.steps[0].instruction);
    const obstacle =
      unsupported(definition, ignore_users) ??
      (format.opening(messages, harness.tools).length > max_prompt_tokens
        ? 'a prompt over max_prompt_tokens'
        : undefined);
    const name = obstacle ? undefined : 'name' in image ? image.name : await build(task);
    if (!name) return void leftOut.push(obstacle ?? 'an image that does not build');

    const seeds = filesIn(seeded ? files : [], 'environment').map((file) => ({
      ...file,
      path: file.path.replace('environment/', 'environment/seeds/'),
    }));
    await writeTaskFiles(join(folder, 'tasks', task.digest), [...filesIn(files, 'tests'), ...seeds]);
    const env_config = { env_name: ENVIRONMENT, task_id: task.digest, image: name };
    return { messages, ground_truth: task.digest, dataset: 'passthrough', env_config, source: task.name };
  };

  const distinct = distinctBy(tasks, ({ digest }) => digest);
  const rows = (await mapLimit(distinct, FILES_AT_ONCE, rowOf)).filter(Boolean);
  const left_out = tally(leftOut);
  const needed = stage.async_steps * stage.groups_per_step;
  if (rows.length < needed) {
    throw new FatalError(
      `open_instruct needs ${needed} tasks (async_steps × groups_per_step), and has ${rows.length}. ${describeLeftOut(left_out)}`.trim(),
    );
  }
  await writeJsonLines(join(folder, 'dataset', 'train.jsonl'), rows);
  await writeFile(join(folder, SYSTEM_PROMPT), wording.system);
  return { tasks: rows.length, left_out };
}

/** Empty if nothing was. */
export function describeLeftOut(counts: Record<string, number>): string {
  const reasons = Object.entries(counts).map(([reason, count]) => `${count} for ${reason}`);
  return reasons.length > 0 ? `Left out: ${reasons.join('; ')}.` : '';
}

/** The first thing that the task asks for and the trainer's sandbox lacks. */
function unsupported({ environment, steps }: TaskDefinition, ignoreUsers: boolean): string | undefined {
  const [{ agent, verifier, healthcheck }] = steps;
  const { seeded, workdir = START } = environment;
  return Object.entries({
    'several steps': steps.length > 1 || steps[0].name,
    'Compose services': environment.compose,
    'a separate verifier': verifier.environment,
    'a health check': environment.healthcheck ?? healthcheck,
    'environment variables': Object.keys({ ...environment.env, ...verifier.env }).length > 0,
    'users of their own (see open_instruct.ignore_users)': !ignoreUsers && (agent.user ?? verifier.user),
    [`a working directory other than ${START} or ${SEEDS}`]: ![START, SEEDS].includes(workdir),
    [`files to be copied elsewhere than ${SEEDS}`]: seeded && workdir !== SEEDS,
  }).find(([, isAsked]) => isAsked)?.[0];
}
