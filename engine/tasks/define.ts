import { parse, TomlError } from 'smol-toml';
import { type StepToml, TaskToml } from '../../schemas/task-toml.ts';
import { UsageError } from '../errors.ts';
import { hiddenCause } from '../recipe/faults.ts';
import { violations } from '../recipe/validate.ts';
import { cannotProvide, defineEnvironment, isBuildable, networkMode } from './environment.ts';
import { filesIn, hasFile, type TaskFile, textOf } from './files.ts';
import { type Solution, type Step, type TaskDefinition, type TaskSummary, TURN_MARK, type Verifier } from './task.ts';
import { withOurAxes } from './tmax-axes.ts';

const DEFAULT_VERIFIER_TIMEOUT_S = 600;

/** Reads a Harbor task. It throws a `UsageError` that names whatever is missing or cannot be honoured. */
export function defineTask(files: TaskFile[], toml = readToml(files)): TaskDefinition {
  const environment = defineEnvironment(toml.environment, files, 'environment');
  const [first, ...rest] = toml.steps;
  const steps: TaskDefinition['steps'] = [
    defineStep(toml, first, files),
    ...rest.map((step) => defineStep(toml, step, files)),
  ];
  const services = steps
    .flatMap(({ verifier }) => [...verifier.collect, ...verifier.artifacts])
    .map(({ service }) => service);
  const unknown = services.find((service) => service !== undefined && !environment.compose?.services.includes(service));
  if (unknown)
    throw new UsageError(
      `task.toml names the service "${unknown}", which environment/docker-compose.yaml does not have`,
    );
  return { name: toml.task?.name, environment, steps, reward_strategy: toml.multi_step_reward_strategy };
}

export function summarizeTask(files: TaskFile[], { metadata, steps } = readToml(files)): TaskSummary {
  const instructions = (steps.length > 0 ? steps : [undefined]).map((step) => instructionOf(step, files));
  return {
    instruction: instructions.join('\n\n'),
    metadata: 'scenario' in metadata ? withOurAxes(metadata) : metadata,
  };
}

export function readToml(files: TaskFile[]): TaskToml {
  const text = textOf(files, 'task.toml') ?? '';
  let data: unknown;
  try {
    data = parse(text);
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    throw new UsageError(`task.toml:${hiddenCause(text, 'TOML') ?? `${error.line}: ${error.message.split('\n')[0]}`}`);
  }
  const faults = violations(TaskToml, data).map(({ path, message }) => `${path.join('.')} ${message}`);
  if (faults.length > 0) throw new UsageError(`task.toml: ${faults.join('; ')}`);
  return data as TaskToml;
}

/** A step's own file or folder first, then the task's. */
const placesOf = (step: StepToml | undefined, name: string) => (step ? [`steps/${step.name}/${name}`, name] : [name]);

function instructionOf(step: StepToml | undefined, files: TaskFile[]): string {
  const [path = ''] = placesOf(step, 'instruction.md');
  const instruction = withoutCanary(textOf(files, path) ?? '');
  if (!instruction) throw new UsageError(`${path} is missing or empty`);
  return instruction;
}

function defineStep(toml: TaskToml, step: StepToml | undefined, files: TaskFile[]): Step {
  const instruction = instructionOf(step, files);
  const agent = { ...toml.agent, ...step?.agent };
  refuseNetworkChange(agent.network_mode, networkMode(toml.environment));
  const workdir = `steps/${step?.name}/workdir`;
  const { min_reward = {} } = step ?? {};
  return {
    name: step?.name,
    instruction,
    workdir:
      step && filesIn(files, workdir).length > 0
        ? { folder: workdir, has_setup: hasFile(files, `${workdir}/setup.sh`) }
        : undefined,
    healthcheck: step?.healthcheck,
    agent: { user: agent.user?.toString(), timeout_s: agent.timeout_sec },
    verifier: defineVerifier(toml, step, files),
    solution: placesOf(step, 'solution').flatMap((folder) => defineSolution(toml, folder, files) ?? [])[0],
    min_rewards: typeof min_reward === 'number' ? { reward: min_reward } : min_reward,
  };
}

function defineVerifier(toml: TaskToml, step: StepToml | undefined, files: TaskFile[]): Verifier {
  const levels = step ? [step.verifier, toml.verifier] : [toml.verifier];
  if (levels.some(({ environment, environment_mode }) => environment && environment_mode === 'shared')) {
    throw new UsageError('task.toml: a verifier with an environment of its own cannot be "shared"');
  }
  const mode = levels.map((level) => level.environment_mode ?? (level.environment && 'separate')).find(Boolean);
  const settings = { ...toml.verifier, ...step?.verifier };
  const folders = placesOf(step, 'tests');

  // A separate verifier's image is the nearest one that is named or buildable, and then it holds the tests.
  // With no such image, it is the agent's, and the tests are uploaded.
  const config = (mode === 'separate' && settings.environment) || toml.environment;
  const level = folders.findIndex(
    (folder, index) => levels[index]?.environment?.docker_image || isBuildable(files, folder),
  );
  const bundle = mode === 'separate' ? folders[level] : undefined;
  const { docker_image } = (bundle ? levels[level]?.environment : toml.environment) ?? {};
  refuseNetworkChange(settings.network_mode, networkMode(config));
  if (!bundle && !folders.some((folder) => textOf(files, `${folder}/test.sh`)?.trim())) {
    throw new UsageError(`${folders[0]}/test.sh is missing or empty`);
  }

  const sealed = toml.metadata.sealed_verifier === true;
  const user = settings.user?.toString() ?? (sealed ? 'root' : undefined);
  if (sealed && user === (step?.agent.user ?? toml.agent.user)?.toString()) {
    throw new UsageError('task.toml: a sealed verifier needs another user than the agent');
  }
  const artifacts = ['/logs/artifacts', ...toml.artifacts, ...(step?.artifacts ?? [])];
  return {
    user,
    // As in Harbor, a step does not inherit this limit.
    timeout_s: (step ?? toml).verifier.timeout_sec ?? DEFAULT_VERIFIER_TIMEOUT_S,
    env: { ...toml.verifier.env, ...step?.verifier.env },
    sealed,
    keeps_image_tests:
      !step && mode !== 'separate' && /[\s"]\/tests\b/.test(textOf(files, 'environment/Dockerfile') ?? ''),
    tests: bundle ? [] : folders.filter((folder) => filesIn(files, folder).length > 0).reverse(),
    environment:
      mode === 'separate' ? defineEnvironment({ ...config, docker_image }, files, bundle ?? 'environment') : undefined,
    collect: levels.toReversed().flatMap(({ collect }) => collect.map(withoutMain)),
    artifacts: artifacts.map((entry) =>
      withoutMain(typeof entry === 'string' ? { source: entry, exclude: [] } : entry),
    ),
  };
}

/** `main` is the agent's own container, which needs no name. */
const withoutMain = <T extends object>(entry: T & { service?: string }): T =>
  entry.service === 'main' ? { ...entry, service: undefined } : entry;

function refuseNetworkChange(phase: string | undefined, baseline: string): void {
  if (phase === 'allowlist') throw cannotProvide(['a network allowlist']);
  if ((phase ?? baseline) !== baseline) throw cannotProvide(['a network mode that changes between phases']);
}

function defineSolution(toml: TaskToml, folder: string, files: TaskFile[]): Solution | undefined {
  const script = textOf(files, `${folder}/solve.sh`);
  if (script === undefined) return undefined;
  const commands = script.includes(TURN_MARK) ? script.trimEnd().split(TURN_MARK).slice(1) : undefined;
  return { folder, script, commands, has_other_files: filesIn(files, folder).length > 1, env: toml.solution.env };
}

/** Benchmarks start their instructions with comments that mark them for decontamination. */
function withoutCanary(instruction: string): string {
  const lines = instruction.split('\n');
  const start = lines.findIndex((line) => line.trim() && !(/^\s*(#|<!--)/.test(line) && /canary/i.test(line)));
  return start < 0 ? '' : lines.slice(start).join('\n').trimEnd();
}
