import { parse, TomlError } from 'smol-toml';
import { type Healthcheck, TaskToml } from '../../schemas/task-toml.ts';
import { UsageError } from '../errors.ts';
import { violations } from '../recipe/validate.ts';
import { type Compose, defineCompose } from './compose.ts';
import { digestFiles, type TaskFile, textOf } from './files.ts';

/** How a stage's result names a task. */
export interface TaskRef {
  name: string;
  digest: string;
}

/** In a solve.sh, this line starts a command that `oracle` plays as a turn of its own. */
export const TURN_MARK = '\n# tmax:turn\n';

export type Env = Record<string, string>;

export interface Environment {
  /** Where in the task it is defined: `environment`, or `tests` for a separate verifier. */
  folder: string;
  compose?: Compose;
  /** A prebuilt image, or the digest of the folder that builds one. */
  image: { name: string } | { context: string };
  /** Whether `environment/` is copied into the working directory, as it is for a task with only an image. */
  seeded: boolean;
  build_timeout_s: number;
  network: boolean;
  cpus?: number;
  memory_mb?: number;
  storage_mb?: number;
  workdir?: string;
  env: Env;
  healthcheck?: Healthcheck;
}

/** What a Harbor task folder means. */
export interface TaskDefinition {
  /** The name that task.toml gives, if any. */
  name?: string;
  instruction: string;
  environment: Environment;
  agent: { user?: string; timeout_s?: number };
  /** A sealed verifier's files are readable by its user alone. */
  verifier: { user?: string; timeout_s: number; env: Env; sealed: boolean };
  solution?: { script: string; commands?: string[]; has_other_files: boolean; env: Env };
}

export interface Task extends TaskDefinition {
  name: string;
  digest: string;
  folder: string;
}

/** Throws a `UsageError` that names whatever is missing or cannot be honoured. */
export function defineTask(files: TaskFile[]): TaskDefinition {
  const required = (path: string) => {
    const text = textOf(files, path);
    if (!text?.trim()) throw new UsageError(`${path} is missing or empty`);
    return text;
  };
  const toml = parseToml(textOf(files, 'task.toml') ?? '');
  refuseUnsupported(toml);
  required('tests/test.sh');
  const { agent, verifier } = toml;
  return {
    name: toml.task?.name,
    instruction: withoutCanary(required('instruction.md')),
    environment: defineEnvironment(toml, files),
    agent: { user: agent.user?.toString(), timeout_s: agent.timeout_sec },
    verifier: {
      user: verifier.user?.toString(),
      timeout_s: verifier.timeout_sec,
      env: expand(verifier.env),
      sealed: toml.metadata.sealed_verifier === true,
    },
    solution: defineSolution(toml, files),
  };
}

function parseToml(text: string): TaskToml {
  let data: unknown;
  try {
    data = parse(text);
  } catch (error) {
    if (error instanceof TomlError) throw new UsageError(`task.toml:${error.line}: ${error.message.split('\n')[0]}`);
    throw error;
  }
  const faults = violations(TaskToml, data).map(({ path, message }) => `${path.join('.')} ${message}`);
  if (faults.length > 0) throw new UsageError(`task.toml: ${faults.join('; ')}`);
  return data as TaskToml;
}

const networkMode = ({ environment }: TaskToml) =>
  environment.network_mode ?? (environment.allow_internet ? 'public' : 'no-network');

function refuseUnsupported(toml: TaskToml): void {
  const { environment, agent, verifier } = toml;
  const network = networkMode(toml);
  const asked = Object.entries({
    'several steps ([[steps]])': toml.steps.length > 0,
    'a separate verifier': verifier.environment_mode === 'separate' || verifier.environment,
    'collect hooks (verifier.collect)': verifier.collect.length > 0,
    [`the operating system "${environment.os}"`]: environment.os.toLowerCase() !== 'linux',
    GPUs: environment.gpus > 0,
    'a TPU': environment.tpu,
    'MCP servers': environment.mcp_servers.length > 0,
    'skills (environment.skills_dir)': environment.skills_dir,
    'a network allowlist': network === 'allowlist',
    'a network mode that changes between phases': [agent, verifier].some(
      (phase) => (phase.network_mode ?? network) !== network,
    ),
  }).flatMap(([feature, isAsked]) => (isAsked ? [feature] : []));
  if (asked.length > 0) throw new UsageError(`asks for what tmax cannot provide: ${asked.join(', ')}`);
}

function defineEnvironment(toml: TaskToml, files: TaskFile[]): Environment {
  const { docker_image, build_timeout_sec, cpus, workdir, env, healthcheck } = toml.environment;
  const context = files.filter(({ path }) => path.startsWith('environment/'));
  const hasDockerfile = textOf(files, 'environment/Dockerfile') !== undefined;
  if (!docker_image && !hasDockerfile)
    throw new UsageError('needs environment/Dockerfile, or docker_image in task.toml');
  return {
    folder: 'environment',
    compose: defineCompose(files, 'environment'),
    image: docker_image ? { name: docker_image } : { context: digestFiles(context) },
    seeded: !hasDockerfile && context.length > 0,
    build_timeout_s: build_timeout_sec,
    network: networkMode(toml) === 'public',
    cpus,
    memory_mb: memoryMb(toml.environment),
    workdir,
    env: expand(env),
    healthcheck,
  };
}

function memoryMb({ memory, memory_mb }: TaskToml['environment']): number | undefined {
  if (!memory) return memory_mb;
  const megabytes = Math.floor(
    Number.parseFloat(memory) * (/g/i.test(memory) ? 1024 : /k/i.test(memory) ? 1 / 1024 : 1),
  );
  if ((memory_mb ?? megabytes) !== megabytes) throw new UsageError('task.toml: memory and memory_mb disagree');
  return megabytes;
}

function defineSolution(toml: TaskToml, files: TaskFile[]): TaskDefinition['solution'] {
  const script = textOf(files, 'solution/solve.sh');
  if (script === undefined) return undefined;
  return {
    script,
    commands: script.includes(TURN_MARK) ? script.trimEnd().split(TURN_MARK).slice(1) : undefined,
    has_other_files: files.some(({ path }) => path.startsWith('solution/') && path !== 'solution/solve.sh'),
    env: expand(toml.solution.env),
  };
}

/** Tasks are untrusted, so `${NAME}` never reads the host's environment: it takes its default, or is refused. */
function expand(env: Env): Env {
  const expandValue = (value: string) => {
    const [, name, fallback] = /^\$\{([^}:]+)(?::-(.*))?\}$/s.exec(value) ?? [];
    if (name && fallback === undefined)
      throw new UsageError(`asks for the host's variable ${name}, which tasks cannot read`);
    return fallback ?? value;
  };
  return Object.fromEntries(Object.entries(env).map(([key, value]) => [key, expandValue(value)]));
}

/** Benchmarks start their instructions with comments that mark them for decontamination. */
function withoutCanary(instruction: string): string {
  const lines = instruction.split('\n');
  const start = lines.findIndex((line) => !(/^\s*(#|<!--)/.test(line) && /canary/i.test(line)));
  return lines
    .slice(Math.max(start, 0))
    .join('\n')
    .replace(/^\s*\n/, '')
    .trimEnd();
}
