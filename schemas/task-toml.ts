import { type Static, Type } from '@sinclair/typebox';
import { Choice, MAX_SECONDS } from './fields.ts';

// Harbor's task.toml. As there, nearly every key is optional, and unknown keys are ignored.

const { Optional } = Type;
const Timeout = (fallback?: number) => Type.Number({ exclusiveMinimum: 0, maximum: MAX_SECONDS, default: fallback });
const Wait = (fallback: number) => Type.Number({ minimum: 0, maximum: MAX_SECONDS, default: fallback });
const User = Optional(Type.Unsafe<string | number>({ type: ['string', 'integer'] }));
const Env = Type.Record(Type.String(), Type.String(), { default: {} });
const NetworkMode = Optional(Choice(['public', 'no-network', 'allowlist']));
const Size = Optional(
  Type.String({ pattern: '^\\s*\\d+(\\.\\d+)?\\s*[GMKgmk]\\s*$', rule: 'a size such as "2G" or "512M"' }),
);
const Unread = Optional(Type.Unknown());

export const Healthcheck = Type.Object({
  command: Type.String(),
  interval_sec: Wait(5),
  timeout_sec: Timeout(30),
  start_period_sec: Wait(0),
  start_interval_sec: Wait(5),
  retries: Type.Integer({ minimum: 0, default: 3 }),
});
export type Healthcheck = Static<typeof Healthcheck>;

const environmentKeys = {
  build_timeout_sec: Timeout(600),
  docker_image: Optional(Type.String({ minLength: 1 })),
  os: Type.String({ default: 'linux' }),
  cpus: Optional(Type.Number({ exclusiveMinimum: 0 })),
  memory_mb: Optional(Type.Integer({ minimum: 6 })),
  memory: Size,
  storage_mb: Optional(Type.Integer({ minimum: 1 })),
  storage: Size,
  gpus: Type.Integer({ default: 0 }),
  tpu: Unread,
  // A drive letter passes here, so that a Windows task is refused as one.
  workdir: Optional(Type.String({ pattern: '^(/|[A-Za-z]:)', rule: 'an absolute path' })),
  env: Env,
  network_mode: NetworkMode,
  allow_internet: Type.Boolean({ default: true }),
  healthcheck: Optional(Healthcheck),
  mcp_servers: Type.Array(Type.Unknown(), { default: [] }),
  skills_dir: Unread,
};
const EnvironmentToml = Type.Object(environmentKeys);
export type EnvironmentToml = Static<typeof EnvironmentToml>;

const Artifact = Type.Object({
  source: Type.String({ minLength: 1 }),
  exclude: Type.Array(Type.String(), { default: [] }),
  service: Optional(Type.String()),
});
export type Artifact = Static<typeof Artifact>;

const CollectHook = Type.Object({
  command: Type.String(),
  service: Optional(Type.String()),
  timeout_sec: Timeout(60),
  user: User,
});
export type CollectHook = Static<typeof CollectHook>;

/** What both the task and each of its steps may set. */
const phaseKeys = {
  agent: Type.Object({ timeout_sec: Optional(Timeout()), user: User, network_mode: NetworkMode }, { default: {} }),
  verifier: Type.Object(
    {
      timeout_sec: Optional(Timeout()),
      user: User,
      env: Env,
      network_mode: NetworkMode,
      environment_mode: Optional(Choice(['shared', 'separate'])),
      environment: Optional(EnvironmentToml),
      collect: Type.Array(CollectHook, { default: [] }),
    },
    { default: {} },
  ),
  artifacts: Type.Array(Type.Unsafe<string | Artifact>({ ...Artifact, type: ['string', 'object'] }), { default: [] }),
};

const StepToml = Type.Object({
  name: Type.String({ pattern: '^(?!\\.\\.?$)[^/\\\\]+$', rule: "a folder's name" }),
  min_reward: Optional(
    Type.Unsafe<number | Record<string, number>>({
      type: ['number', 'object'],
      additionalProperties: { type: 'number' },
    }),
  ),
  healthcheck: Optional(Healthcheck),
  ...phaseKeys,
});
export type StepToml = Static<typeof StepToml>;

export const TaskToml = Type.Object({
  task: Optional(Type.Object({ name: Type.String({ minLength: 1, maxLength: 200 }) })),
  metadata: Type.Record(Type.String(), Type.Unknown(), { default: {} }),
  environment: Type.Object(environmentKeys, { default: {} }),
  solution: Type.Object({ env: Env }, { default: {} }),
  steps: Type.Array(StepToml, { default: [], maxItems: 1000 }),
  multi_step_reward_strategy: Choice(['mean', 'final'], { default: 'mean' }),
  ...phaseKeys,
});
export type TaskToml = Static<typeof TaskToml>;
